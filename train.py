"""accelerate launch train.py --recipe NAME_OR_YAML --data_dir DIR --output_dir DIR"""

import sys

from radscribe.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
