"""Draws ratios to a peer as bars, in SVG."""

from html import escape

COLOURS = ("#1f6fb2", "#3aa17e", "#8e5bb5", "#c98a1b")
LEFT, WIDTH, BAR, GAP, TOP = 80, 560, 14, 12, 56


def bar_chart(title: str, ratios: dict[str, dict[str, float]]) -> str:
    """Takes them by group, and then by series."""
    series = list(next(iter(ratios.values())))
    unit = WIDTH / max(ratio for group in ratios.values() for ratio in group.values())
    height = TOP + len(ratios) * (len(series) * BAR + GAP) + BAR

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'

    def bar(x: float, y: float, width: float, colour: str) -> str:
        size = f'width="{width:.1f}" height="{BAR - 2}"'
        return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{colour}"/>'

    parts = ['<rect width="100%" height="100%" fill="white"/>', text(LEFT, 18, title)]
    for i, (name, colour) in enumerate(zip(series, COLOURS, strict=True)):
        parts += [bar(LEFT + 140 * i, 29, BAR - 2, colour), text(LEFT + 140 * i + 18, 39, name)]
    y = TOP
    for name, group in ratios.items():
        parts.append(text(LEFT - 8, y + len(series) * BAR / 2 + 3, name, "end"))
        for ratio, colour in zip(group.values(), COLOURS, strict=True):
            end = LEFT + unit * max(ratio, 1) + 5
            parts += [bar(LEFT, y, unit * ratio, colour), text(end, y + 10, f"{ratio:.2f}x")]
            y += BAR
        y += GAP
    parts.append(f'<path d="M{LEFT + unit:.1f} {TOP - 4}V{y - GAP + 2}" stroke="#444"/>')
    parts.append(text(LEFT + unit, y + 4, "DDP", "middle"))
    size = f'viewBox="0 0 {LEFT + WIDTH + 50} {height}" width="{LEFT + WIDTH + 50}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, *parts, "</svg>\n"])
