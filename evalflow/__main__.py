import sys

from evalflow.cli import main

sys.exit(main())
