"""What the refit is worth: subnets' validation scores with no training, sliced and refitted."""

from pathlib import Path

from harness import make_parser, open_supernet, print_table

KEPT = (1 / 2, 1 / 3, 1 / 6)
TOKENS = 15_000


def main() -> None:
    parser = make_parser(__doc__, "refit", needs_data=False)
    parser.add_argument("--workdir", type=Path, required=True, help="in which `train` has run")
    loaded = open_supernet(parser.parse_args().workdir)
    space, rows = loaded.supernet.space, []
    for kept in KEPT:
        recipe, most = space.usual_recipe, kept * space.largest.matrix_weights
        shape = space.grow(recipe, lambda each, most=most: each.matrix_weights <= most)  # type: ignore[misc]
        subnets = loaded.pretrained, loaded.refitted(shape, quickly=True), loaded.refitted(shape)
        rows.append((f"{kept:.0%}", *(f"{loaded.judge.assess(each, shape, TOKENS).score:.3f}" for each in subnets)))
    whole = loaded.judge.assess(loaded.pretrained, space.largest, TOKENS).score
    print(f"The whole model's {loaded.supernet.record.metric} is {whole:.3f}.")
    print_table(("Layer weights kept", "Sliced", "Quick refit", "Full refit"), rows)


if __name__ == "__main__":
    main()
