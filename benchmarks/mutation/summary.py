"""The share of mutants that each judge caught, and those that kerneljudge did not."""

from collections import Counter, defaultdict

from judges import CAUGHT


def share(records, judge):
    caught = sum(record[judge] in CAUGHT for record in records)
    return f"{caught:5} {caught / len(records):6.1%}"


def print_summary(results, judges):
    """`results` pairs each mutant with its record."""
    aside = Counter(record["set_aside"] for _, record in results if "set_aside" in record)
    judged = [(mutant, record) for mutant, record in results if "set_aside" not in record]
    print(f"\n{len(results)} mutants, {len(judged)} judged")
    for reason, count in aside.most_common():
        print(f"  {count} set aside: {reason}")
    if not judged:
        return
    groups = defaultdict(list)
    for key in ("language", "rule"):
        for mutant, record in sorted(judged, key=lambda pair: getattr(pair[0], key)):
            groups[getattr(mutant, key)].append(record)
    for _, record in judged:
        groups["all"].append(record)
    # Any check catches a mutant that raises or crashes, so the shares are also given without them.
    groups["all that return"] = [r for r in groups["all"] if r["allclose"] in ("pass", "wrong")]
    groups["all that allclose passes"] = [r for r in groups["all"] if r["allclose"] == "pass"]

    print(f"\n{'caught':26}{'mutants':>8}", *(f"{judge:>13}" for judge in judges))
    for name, records in groups.items():
        if records:
            print(f"{name:26}{len(records):8}", *(f"{share(records, j):>13}" for j in judges))
    print()
    for judge in judges:
        outcomes = Counter(record[judge] for record in groups["all"]).most_common()
        print(f"{judge}:", ", ".join(f"{count} {outcome}" for outcome, count in outcomes))

    print(f"\nSurvivors of {judges[-1]}:")
    for mutant, record in judged:
        if record[judges[-1]] not in CAUGHT:
            print(f"{mutant.id} ({mutant.rule}, {record[judges[-1]]})  {mutant.diff}")
