"""What to say when an extra is missing. The kit is on no package index, so its name alone installs nothing."""


def missing_extra(what: str, extra: str) -> str:
    """The one line which says that `what` needs this extra of the kit, and how to install it."""
    return (
        f"{what} needs the extra {extra!r}. Run pip install '.[{extra}]' in a checkout of the kit or, with its git "
        f"URL, pip install 'durable-kit[{extra}] @ git+URL'"
    )
