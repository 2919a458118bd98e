"""Continues a text with GPT-2, and says what that took.

It needs: pip install 'quadrel[generation]'
"""

import argparse

import quadrel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--device", default="sim")
    options = parser.parse_args()

    generator = quadrel.Generator(options.model, device=options.device)
    print(options.prompt, end="")
    for piece in generator.generate(options.prompt, max_tokens=options.tokens):
        print(piece, end="", flush=True)
    print(f"\n\n{generator.report()}")


if __name__ == "__main__":
    main()
