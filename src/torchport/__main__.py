import sys

from torchport.cli import main

sys.exit(main())
