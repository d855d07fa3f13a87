"""The table and the plots."""

import subprocess
from pathlib import Path

from .results import Figure, Row

PLOT_STYLE = """
set terminal svg size 960,{height} font 'sans,12' background 'white' noenhanced
set output '{name}.svg'
set border 3 linecolor '#808080'
set tics nomirror out textcolor 'black'
set style fill solid noborder
set datafile separator tab
"""
WEFT_COLOUR, OTHER_COLOUR, MISSED_COLOUR = 0x1F6FB2, 0x9AA5AE, 0xC8553D


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def goal_text(row: Row) -> str:
    if row.at_least is not None:
        return f" (goal: at least {number(row.at_least)})"
    return "" if row.at_most is None else f" (goal: at most {number(row.at_most)})"


def figure_line(figure: Figure) -> str:
    source, facts = figure.measurement, figure.as_json()
    if source.failure:
        return f"    {source.label:<31} {str(source.failure).splitlines()[0]}"
    shares = f"{facts['share_of_25gbe']:.0%}/{facts['share_of_100gbe']:.0%}" if figure.is_bandwidth() else ""
    return (
        f"    {source.label:<31} {number(facts['median']):>10} {figure.metric:<22} {facts['spread']:>6.0%} "
        f"{shares:>10}  {source.port}; {source.cores}"
    )


def table(rows: list[Row]) -> str:
    lines = [f"    {'':<31} {'median':>10} {'':<22} {'spread':>6} {'25/100 GbE':>10}  port; cores"]
    for row in rows:
        value = row.value()
        outcome = "" if value is None else f": {number(value)}{' times' if row.rivals else ''}"
        lines.append(f"{row.verdict().upper():<8} {row.name}: {row.title}{outcome}{goal_text(row)}")
        lines.extend(figure_line(figure) for figure in row.figures(context=True))
    verdicts = [row.verdict() for row in rows]
    lines.append(
        ", ".join(f"{verdicts.count(kind)} {kind}" for kind in ("met", "missed", "skipped", "failed"))
    )
    return "\n".join(lines)


def gnuplot(directory: Path, name: str, height: int, script: str) -> None:
    subprocess.run(
        ["gnuplot"],
        input=PLOT_STYLE.format(name=name, height=height) + script,
        text=True,
        cwd=directory,
        check=True,
    )


def plot_bars(
    directory: Path, name: str, axis: str, bars: list[tuple[str, float, int]], extra: str = ""
) -> None:
    if not bars:
        return
    data = "\n".join(f"{label}\t{value}\t{colour}\t{number(value)}" for label, value, colour in bars)
    gnuplot(
        directory,
        name,
        90 + 24 * len(bars),
        f"""
$bars << END
{data}
END
set xlabel '{axis}'
set xrange [0:{1.12 * max(value for _, value, _ in bars)}]
set yrange [{len(bars) - 0.4}:-0.6]
set ytics scale 0
set lmargin at screen {0.03 + 0.0072 * max(len(label) for label, _, _ in bars)}
{extra}
plot $bars using 2:0:(0):2:($0-0.35):($0+0.35):3:ytic(1) with boxxyerror linecolor rgb variable notitle, \\
     $bars using 2:0:4 with labels left offset 0.5,0 notitle
""",
    )


def figure_bars(figures: list[Figure]) -> list[tuple[str, float, int]]:
    bars = []
    for figure in figures:
        source = figure.measurement
        where = (
            figure.metric.removesuffix("_gbit_per_s").replace("_", " ")
            if source.port == "none"
            else source.port
        )
        bars.append(
            (
                f"{source.label} ({where})",
                figure.median(),
                WEFT_COLOUR if source.label.startswith("Weft") else OTHER_COLOUR,
            )
        )
    return sorted(bars, key=lambda bar: bar[1])


def plot_sizes(directory: Path, figures: list[Figure]) -> None:
    curves: dict[str, str] = {}
    for figure in figures:
        port = figure.measurement.port
        curves[port] = curves.get(port, "") + f"{figure.metric.partition('@')[2]}\t{figure.median()}\n"
    if curves:
        plots = ", ".join(f"'-' with linespoints linewidth 2 pointtype 7 title '{port}'" for port in curves)
        axes = "set logscale x 4\nset format x '%.0b %BB'\nset xlabel 'Write size'\nset ylabel 'Gb/s'\nset key left\nset grid"
        gnuplot(directory, "sizes", 400, f"{axes}\nplot {plots}\n" + "e\n".join(curves.values()) + "e\n")


def draw_plots(rows: list[Row], directory: Path) -> None:
    figures = list(
        dict.fromkeys(
            each for row in rows for each in row.figures(context=True) if not each.measurement.failure
        )
    )
    bulk = [figure for figure in figures if figure.is_bandwidth() and "@" not in figure.metric]
    latencies = [figure for figure in figures if figure.metric == "p50_us"]
    plot_bars(directory, "bandwidth", "Gb/s in large messages", figure_bars(bulk)[::-1])
    plot_bars(directory, "latency", "microseconds one way, median", figure_bars(latencies))
    plot_sizes(directory, [figure for figure in figures if "@" in figure.metric])

    margins = []
    for row in rows:
        value, bound = row.value(), row.at_least or row.at_most
        if value and bound and row.rivals:
            margin = value / bound if row.at_least else bound / value
            margins.append((row.name, margin, WEFT_COLOUR if margin >= 1 else MISSED_COLOUR))
    goal_line = "set arrow from 1,graph 0 to 1,graph 1 nohead dashtype 2 front"
    plot_bars(directory, "goals", "result as a multiple of its goal; more is better", margins, goal_line)
