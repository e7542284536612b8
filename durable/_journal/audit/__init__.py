"""The audit trail: who did what, and when.

The action's own record is the truth. Its entry is written first, so no action lacks one. The entry holds a *proof*,
which is a digest of the action's line, and is shown only once that very line exists. So a crash or a lost race leaves
an entry that nobody sees. Whoever deletes such a line first *witnesses* it, and the witness stands in for the line.
"""
