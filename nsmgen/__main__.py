"""`python -m nsmgen` is the `nsmgen` command."""

from nsmgen.cli import main

if __name__ == "__main__":
    main(prog_name="nsmgen")
