"""`python -m recbole_sgde`, which is also what torchrun starts."""

from .cli import main

raise SystemExit(main())
