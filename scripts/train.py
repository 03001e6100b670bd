"""Install rollscope, without extras, in .venv, and train: python scripts/train.py [ENV [FLAG...]]"""

import sys

from project_venv import VENV, hand_over_to, install, program


def main() -> None:
    if not program("rollscope").exists():
        print(f"Installing rollscope in {VENV}", flush=True)
        install()
    arguments = sys.argv[1:] or ["CartPole-v1"]
    hand_over_to("rollscope", ["train", *arguments])


if __name__ == "__main__":
    main()
