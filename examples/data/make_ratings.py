"""Writes ratings.csv, the made-up table of examples/ratings.yaml."""

import random
from pathlib import Path

dice = random.Random(1)
# Each has a leaning towards good ratings, and a place between two tastes.
users = [(dice.gauss(0, 0.5), dice.gauss(0, 1)) for _ in range(60)]
items = [(dice.gauss(0, 0.5), dice.gauss(0, 1)) for _ in range(80)]
lines = ["user,item,rating"]
for pair in dice.sample(range(len(users) * len(items)), 3000):
    user, item = divmod(pair, len(items))
    (mood, taste), (quality, style) = users[user], items[item]
    rating = round(3.3 + mood + quality + 0.7 * taste * style + dice.gauss(0, 0.3))
    lines.append(f"u{user},m{item},{min(5, max(1, rating))}")
Path(__file__).with_name("ratings.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
