"""Draw the figures of throughput.py: python benchmarks/plot.py FIGURES.json PICTURE.svg"""

import json
import sys
from pathlib import Path

TITLES = {
    "matched": "CartPole, the matched workload",
    "callback": "The same, with a per-step callback",
    "rllib-script": "The same, as an RLlib script",
    "pendulum": "Pendulum, SB3's default settings",
    "spread": "simple_spread, three agents",
    "lstm": "CartPole with an LSTM",
    "cnn": "84x84 images with a CNN",
    "cnn-bfloat16": "The same, in bfloat16",
    "vector": "CartPole as a vector env of 512",
}
NAMES = {"sb3": "Stable-Baselines3", "sbx": "SBX", "rllib": "RLlib", "env": "the env alone", "rollscope": "rollscope"}


def draw(results: dict) -> str:
    parts, y = [], 24
    for contest, title in TITLES.items():
        speeds = {NAMES[name]: 1 / each["ratio"] for name, each in results.get(contest, {}).items() if name in NAMES}
        if not speeds:
            continue
        parts.append(f'<text x="16" y="{y}" font-weight="600">{title}</text>')
        for name, speed in speeds.items():
            y, width = y + 21, 440 * speed / max(speeds.values())
            colour = "#2563eb" if name == "rollscope" else "#b4bcc8"
            parts.append(f'<text x="150" y="{y}" text-anchor="end">{name}</text>')
            parts.append(f'<rect x="160" y="{y - 12}" width="{width:.0f}" height="15" rx="2" fill="{colour}"/>')
            parts.append(f'<text x="{166 + width:.0f}" y="{y}">{speed:.0%}</text>')
        y += 32
    parts.append(f'<text x="16" y="{y - 6}" fill="#667">Env steps a second on one core, relative to rollscope.</text>')
    style = 'font-family="sans-serif" font-size="13" fill="#1c2230"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{y + 8}" {style}>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(draw(json.loads(Path(sys.argv[1]).read_text())))
