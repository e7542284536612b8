"""Every kind of record, and the durability that each needs.

Names and defaults here are the stored format: a field at its default is not written. Times are Unix seconds.
"""

from __future__ import annotations

from typing import Any, ClassVar, Literal

from msgspec import Raw, Struct, field

from durable.store import Durability

NULL = Raw(b"null")
Status = Literal["running", "interrupted", "suspended", "succeeded", "failed", "cancelled"]
Ref = tuple[str, str]
"""The scope and the id of a call."""


class Record(Struct, tag_field="t", omit_defaults=True, kw_only=True, gc=False):
    _durability: ClassVar[Durability] = Durability.PROCESS
    at: float

    def durability(self) -> Durability:
        return self._durability


class HostRecord(Record, kw_only=True):
    """A record whose loss would repeat an action, restore authority or strand a decision."""

    _durability = Durability.HOST


class Decision(HostRecord, kw_only=True):
    by: str = ""
    reason: str = ""
    roles: tuple[str, ...] = ()


class Accepted(Decision, tag="accepted", kw_only=True):
    """In any stream: an operator accepted the loss of the damaged lines with these fingerprints."""

    damage: list[str]


# The stream of a run


class Opened(Record, tag="opened", kw_only=True):
    root: str
    seed: str
    agent: str = ""
    task: str = ""
    metadata: Raw = NULL
    workflow: str = ""
    module: str = ""
    ancestors: list[str] = []
    """The parent first."""
    forked_from: str = ""
    budgets: list[str] = []
    """The runs whose budgets it began under, the outermost first. It may be the last of them."""
    forked_by: str = ""
    fork_reason: str = ""
    by_hand: bool = False
    """A `RunJournal` records it. It holds no lease, and no attempt may start on it."""


class Input(Record, tag="input", kw_only=True):
    digest: str
    args: dict[str, str]
    values: Raw
    needs: list[str] = []
    """Parameters that were passed and not stored."""
    receiver: Raw = NULL
    """The `__durable_id__` of `self`."""
    captured: dict[str, str] = {}
    """A short digest of each value that tells one closure or partial from another."""
    by_position: list[str] | None = None
    by_keyword: list[str] = []
    """With the one above, how the arguments were passed. Format 1 does not say."""


class Began(Record, tag="began", kw_only=True):
    attempt: int
    holder: str
    recovered: bool = False
    trace: str = ""
    budgets: list[str] = []
    """The runs whose budgets this attempt draws on, the outermost first."""
    progressed: bool = False
    """The attempt before it died, but a call had returned in a run below this one."""

    def durability(self) -> Durability:
        return Durability.HOST if self.recovered else Durability.PROCESS


class Bounds(Struct, omit_defaults=True, frozen=True):
    """What a limit allows. Zero sets no bound."""

    slots: int = 0
    starts: int = 0
    window: float = 0.0


class Wait(Struct, omit_defaults=True, frozen=True):
    """One thing that a suspended run waits for. It can move when that happens, or at `until`."""

    on: Literal["approval", "key", "sender", "signal", "timer", "child", "retry", "limit"]
    ref: str = ""
    until: float | None = None
    shared: bool = False
    """The approval names another run than this one."""
    seen: tuple[str, ...] = ()
    """In format 1, the ids of the signals that the run has already received."""
    passed: int | None = None
    """How many lines of the signal's stream hold nothing more for the run."""
    workflow: str = ""
    bounds: Bounds | None = None
    is_start: bool = False
    """With the two above, for a limit: whose it is, what it allowed, and whether its rate counts this run."""


class Ended(Record, tag="ended", kw_only=True):
    attempt: int
    status: Status
    detail: str = ""
    waits: list[Wait] = []
    error: Raw = NULL
    recovered: bool = False
    diverged: bool = False
    set_aside: bool = False
    cut: bool = False
    """Its parent no longer waits for it, so only its parent, or a person, may carry it on."""
    cut_bodies: bool = False
    """A drain ran out. The calls that it left open count as killed, and not as having stopped to wait."""
    retried: bool = False
    """No attempt ended here. An operator has made the run ready again."""
    accept_drift: bool = False
    """With the one above, for the attempt that follows."""
    notified: bool = False
    """It ended in the same trouble as the attempt before, of which the hooks have been told."""
    budgeted: bool = False
    """The run has a budget of its own."""
    replayed: int = 0
    tokens_saved: int = 0
    traceback: str = ""

    def limit(self) -> Wait | None:
        """The limit that kept an attempt from beginning. Such a run waits for nothing else."""
        return self.waits[0] if self.waits and self.waits[0].on == "limit" else None

    def unknown_keys(self) -> list[str]:
        """Those that it waits for a person to settle."""
        return sorted(wait.ref for wait in self.waits if wait.on == "key" and wait.until is None)

    def durability(self) -> Durability:
        blocked = self.recovered or self.set_aside or self.cut or self.status in ("suspended", "cancelled")
        return Durability.HOST if blocked else Durability.PROCESS


class Touched(Struct, array_like=True, frozen=True):
    """An effect that a compensating block must undo, or settle first."""

    name: str
    key: str
    undoable: bool
    run: str
    call: str


class Output(Record, tag="output", kw_only=True):
    value: Raw
    effects: list[Touched] = []


class CancelAsked(Decision, tag="cancel", kw_only=True):
    pass


class CallRecord(Record, kw_only=True):
    id: str
    name: str
    scope: str = ""
    kind: str = "step"
    args: dict[str, str] = {}
    """A short digest of each argument, to name the one that changed."""
    unordered: bool = False
    identical: bool = field(default=False, name="twin")
    """Another thread or task made an identical call."""
    behind: int = 0
    """How many of the outcomes and chunks above this line had not been handed out when the call was made."""
    optional: bool = False
    """It was made while the run was stopping, so a replay may use it, and need not."""


class Started(CallRecord, tag="started", kw_only=True):
    tries: int = 0
    label: str = ""
    """The name of a scope."""
    agent: str = ""
    """The agent whose calls a scope holds."""
    digest: str = ""
    values: Raw = NULL
    amended: Raw = NULL
    amended_digest: str = ""
    key: str = ""
    keyless: bool = False
    approval: str = ""
    grant: str = ""
    child: str = ""
    deadline: float | None = None
    once: str = ""
    """For an undecorated tool, the key to settle if it is cut short."""
    reenter: bool = False
    """That tool has begun a call of its own, or has stopped with nothing in doubt, so it may run again."""

    def durability(self) -> Durability:
        return Durability.HOST if self.once else Durability.PROCESS


class Usage(Struct, omit_defaults=True):
    """Tokens, the cached ones included. An outcome whose count is unknown has no usage."""

    input: int = 0
    output: int = 0
    model: str = ""


class Outcome(CallRecord, kw_only=True):
    took: int = 0
    """Microseconds."""
    usage: Usage | None = None
    effects: list[Touched] = []
    absorbed: bool = False
    """The body was cancelled, and ended this way all the same."""


class Returned(Outcome, tag="returned", kw_only=True):
    value: Raw = NULL
    signal: str | list[str] = ""
    """The id of the signal that it received or, for a close, those of all."""
    child_tokens: int = 0
    """For a child: the tokens of the replies that its result rests on."""


class Failed(Outcome, tag="failed", kw_only=True):
    how: Literal["raised", "cancelled", "closed"] = "raised"
    error: Raw = NULL
    traceback: str = ""
    retrying: bool = False
    until: float | None = None
    """With the one above, when the next try is due. Format 1 does not say."""
    waited: float = 0.0
    """Seconds from the start of the attempt, which bound the wait for a cancellation on replay."""
    times: int = 1
    """How many cancellations came before it gave way. Two nested timeouts can both fire during one effect."""
    unstarted: bool = False
    """It was cancelled while it waited for a replay to end, so its cancellation has no turn to wait for."""
    unseen: bool = False
    """It was cancelled before its last chunk was handed out."""
    reopens: list[Ref] = []
    supersedes: list[Ref] = []
    loosens: list[Ref] = []
    """With the two above, what is voided inside this call if it is tried again."""


class Chunk(Record, tag="chunk", kw_only=True):
    id: str
    scope: str = ""
    name: str = ""
    """Only a preview has one. Its step is no stream, so it is for followers alone."""
    value: Raw = NULL


class Voided(Record, tag="voided", kw_only=True):
    reopens: list[Ref] = []
    """Calls that lose their outcome and keep their nested records."""
    supersedes: list[Ref] = []
    """Calls that are forgotten with all that is nested in them."""
    loosens: list[Ref] = []
    """Calls that a replay may use, and need not."""
    in_order: bool = False
    """Those lose only their places in their lanes. They may have followed a race, so a replay still waits for them."""


class Drifted(Record, tag="drifted", kw_only=True):
    """The call `id` was given the outcome of `recorded`."""

    id: str
    recorded: str
    name: str
    changed: list[str]


class Disowned(Record, tag="disowned", kw_only=True):
    """Two objects or closures made the call `id`, and nothing says which of them its records belong to."""

    id: str
    scope: str = ""


class Marked(Record, tag="marked", kw_only=True):
    """An iteration, or the answer to `patched`. Neither takes part in the order of calls."""

    id: str
    kind: Literal["iteration", "patch"]
    scope: str = ""
    name: str = ""
    value: int = 0


class Compensating(HostRecord, tag="compensating", kw_only=True):
    """The block `id` failed for good, and these effects are being undone."""

    id: str
    error: Raw
    effects: list[Touched]
    at_end: bool = False
    """It had been abandoned, so they are undone at the run's end and not at the block's."""
    timed_out: bool = False
    """A `durable.timeout` cut it."""


class Abandoned(Record, tag="abandoned", kw_only=True):
    """A cancellation left the block or child `id` with these effects, to be undone if the run ends without it."""

    id: str
    effects: list[Touched] = []
    carried_on: bool = False
    """It has finished after all, so nothing is owed."""


class Noted(Record, tag="noted", kw_only=True):
    """An event of a run that is recorded by hand. The last one with its `seq` and `kind` stands."""

    seq: int
    kind: str
    payload: Raw
    created: float

    def durability(self) -> Durability:
        return Durability.HOST if self.kind in ("tool_call", "approval") else Durability.PROCESS


class Checkpointed(Record, tag="checkpointed", kw_only=True):
    """In a run that is recorded by hand: its caller's name for a snapshot of the workspace."""

    checkpoint: str | None


class Pruned(Decision, tag="pruned", kw_only=True):
    """The tombstone of a run, in a stream of its own."""

    status: Status


# The stream of a key


class Claimed(HostRecord, tag="claimed", kw_only=True):
    name: str
    digest: str
    values: Raw
    run: str
    call: str
    holder: str
    module: str = ""
    """That of the function, unless its name was chosen."""
    captured: dict[str, str] = {}
    returns: list[Any] = []
    """The shape of its return type, to check a settlement without the code."""
    follows: int = 0
    """How many lines the key had. It tells two claims of one call apart, whatever the clock says."""


class Stopped(Record, tag="stopped", kw_only=True):
    """The sender is known to have stopped, with no outcome."""

    detail: str
    landed: bool = False
    """The body returned, but its result could not be recorded."""


class Finished(Record, tag="done", kw_only=True):
    value: Raw = NULL
    chunks: list[Raw] = []


class Settled(Decision, tag="settled", kw_only=True):
    done: bool
    value: Raw = NULL
    other_run: str = ""
    """The run that made the effect, if `reconcile` named one that is not the claim's."""


class Released(Record, tag="released", kw_only=True):
    """The sender proved that nothing happened. If this is lost, the key is merely unknown."""

    detail: str


class Undone(HostRecord, tag="undone", kw_only=True):
    run: str


# The stream of an approval


class Policy(Struct, omit_defaults=True, frozen=True):
    """Who may decide one call."""

    approvers: int = 1
    roles: tuple[str, ...] = ()
    """A decider needs every one."""
    not_by: tuple[str, ...] = ()
    amend: tuple[str, ...] | None = None
    """The parameters that may be amended, unless all may."""
    needs_name: bool = False
    """The user of the process does not stand in for a decider who gives no name."""


class Parked(HostRecord, tag="parked", kw_only=True):
    run: str
    call: str
    name: str
    digest: str
    values: Raw
    summary: str = ""
    agent: str = ""
    task: str = ""
    metadata: Raw = NULL
    lifetime: float | None = None
    standing: str | None = None
    module: str = ""
    accepts: dict[str, list[str]] = {}
    """In format 1, the JSON types that each annotated parameter takes."""
    captured: dict[str, str] = {}
    shown: dict[str, str] = {}
    """A short digest of each attribute that the summary names, such as `order.total`."""
    policy: Policy = Policy()
    schemas: dict[str, Any] = {}
    """The JSON Schema of each parameter that may be amended, to check an amendment without the code."""
    carried: Raw = NULL
    """An amendment that needed more than the call's last approval gave it. People are asked about `values` with it."""
    shared: bool = False
    """Runs below `run` may wait for it too."""


class Tightened(HostRecord, tag="tightened", kw_only=True):
    """The code has come to ask for more, so this is the policy from here on."""

    policy: Policy


class Consented(Decision, tag="consented", kw_only=True):
    """One person's approval, while more are needed. That of the last person is `Decided`."""

    amended: Raw = NULL


class Notified(Record, tag="notified", kw_only=True):
    """The hooks have been told of this approval or, in the stream of a run, of the end above."""


class Extended(Decision, tag="extended", kw_only=True):
    lifetime: float | None = None


class Decided(Decision, tag="decided", kw_only=True):
    verdict: Literal["approved", "denied", "expired", "withdrawn"]
    amended: Raw = NULL
    standing: float | None = None
    final: bool = True
    """A denial also covers each repeat of its call."""
    converts: bool = False
    """The gate gives `amended` the annotated types. An amendment of format 1 is used as stored."""
    unnamed: bool = False
    """Whoever approved gave no name, so `by` is only the user of their process."""


class Spent(HostRecord, tag="spent", kw_only=True):
    """In the stream of an approval or of a standing grant: this call used it."""

    run: str
    call: str


# The stream of a budget


class Allowance(Struct, omit_defaults=True, frozen=True):
    """Zero sets no bound."""

    tokens: int = 0
    calls: int = 0


class Balance(Record, tag="balance", kw_only=True):
    """All that a run and its children have spent, and may spend. The last one stands."""

    budget: Allowance = Allowance()
    granted: Allowance = Allowance()
    """What approvals have added to the budget."""
    tokens: int = 0
    calls: int = 0
    unknown: int = 0
    """How many replies had no usage."""
    excused: int = 0
    """How many of those came before the last grant."""
    approval: str = ""
    """The approval that stands between the run and its next model step."""


# The stream of a standing grant


class Granted(Decision, tag="granted", kw_only=True):
    name: str
    scope: str
    expires: float
    approval: str
    module: str = ""
    """Two modules can each have a gate of one name, and the grant is for one of them."""
    role: str = ""
    """The one that its approval needed. It covers only calls that need the same."""


class Revoked(Decision, tag="revoked", kw_only=True):
    pass


# The stream of one name of signal to one run


class Signalled(Decision, tag="signal", kw_only=True):
    id: str
    payload: Raw = NULL


class Closed(HostRecord, tag="closed", kw_only=True):
    """The run takes no more signals of this name. None is stored after this line."""


# The stream that gates the import


class Importing(HostRecord, tag="importing", kw_only=True):
    source: str


class Imported(HostRecord, tag="imported", kw_only=True):
    source: str
    streams: int = 0
    lines: int = 0


class Upgrading(HostRecord, tag="upgrading", kw_only=True):
    """The mark at which an older release stops. The indexes may not be built yet."""

    format: int


class Upgraded(HostRecord, tag="upgraded", kw_only=True):
    format: int


# The streams of limits


class Counted(Record, tag="counted", kw_only=True):
    """A start under a limit's rate."""


class Behind(Record, tag="behind", kw_only=True):
    """The limits that the calls of a running run are waiting behind, while `holder` has the run."""

    holder: str
    limits: list[str] = []


# A stream of the index of signals


class Pointer(Record, tag="pointer", kw_only=True):
    """No signal with this stream's id lies before `position`. It is made durable by the signal that follows it."""

    position: int


def kinds(base: type[Record] = Record) -> list[type[Record]]:
    """Every class that is stored."""
    below = base.__subclasses__()
    return [kind for subclass in below for kind in kinds(subclass)] if below else [base]
