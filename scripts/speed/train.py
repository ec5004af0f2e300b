"""`train` on L, on the CPU: against DALI and Pillow, and from one core to two."""

from collections.abc import Iterator

from speed.cells import Rival
from speed.cores import scaling
from speed.data import Bench
from speed.ratios import Figure, Ratio, fastest, in_turns


def measure(bench: Bench) -> Iterator[Ratio | Figure]:
    folders = {name: bench.converted(bench.table("L"), name) for name in ("files", "tar")}
    rivals = {"ours": (ours := Rival(bench, folders["tar"], "feedrate", "train"))}
    for name, folder in folders.items():
        rivals[f"DALI on {name}"] = Rival(bench, folder, "dali", "train")
        rivals[f"torch with Pillow on {name}"] = Rival(bench, folder, "torch", "train")
    rates = in_turns(rivals, bench.rounds)
    for peer, target in (("DALI", 1.9), ("torch", 2)):
        best = fastest({name: own for name, own in rates.items() if name.startswith(peer)})
        yield Ratio("`train` on L", best, rates["ours"], rates[best], target)

    yield from scaling(ours, bench.rounds, on_two=1.8)
