"""Writes flats.csv, the made-up table of examples/table.yaml."""

import random
from pathlib import Path

TOWNS = {"Graz": 11, "Köln": 14, "Lyon": 16, "Porto": 12}

dice = random.Random(1)
lines = ["flat,town,area,rooms,built,lift,rent"]
for number in range(1, 201):
    town, area = dice.choice(list(TOWNS)), dice.uniform(25, 130)
    built, lift = dice.randint(1950, 2020), dice.random() < 0.4
    rent = area * (TOWNS[town] + (built - 1985) / 30) + 60 * lift + dice.gauss(0, 40)
    known = built if dice.random() < 0.9 else ""
    size = f"{area:.1f},{round(area / 28)}"
    lines.append(f"F{number},{town},{size},{known},{'yes' if lift else 'no'},{rent:.2f}")
Path(__file__).with_name("flats.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
