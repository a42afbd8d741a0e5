import sys

from tracefold.cli.main import main

sys.exit(main())
