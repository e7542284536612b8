"""An attempt at a run: open it, drive its calls, close it. It knows no operation, and has two seams for them."""
