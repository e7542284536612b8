"""What to say when an extra is missing. The kit is on no package index, so its name alone installs nothing."""


def missing_extra(what: str, extra: str) -> str:
    """The one line which says that `what` needs this extra of the kit, and how to install it."""
    # Double quotes, since Windows' cmd passes single ones on to pip.
    from_a_checkout, from_git = f'pip install ".[{extra}]"', f'pip install "durable-kit[{extra}] @ git+URL"'
    return (
        f"{what} needs the extra {extra!r}. Run {from_a_checkout} in a checkout of the kit or, with its git URL, "
        f"{from_git}"
    )
