"""`python -m durable` is the `durable` command."""

from durable._cli import main

if __name__ == "__main__":
    main()
