"""Scores the scanner on secret_samples.py, for docs/development/secrets.md."""

import argparse
import json
from dataclasses import dataclass, field

from cursorkit.format.messages.texts import TextPlace, texts_in
from cursorkit.secrets.matching import find_hits
from cursorkit.secrets.scan import sift_rows
from tests.secrets.samples import samples


@dataclass
class Rates:
    secrets: int = 0
    harmless: int = 0
    true_alarms: int = 0
    missed: list = field(default_factory=list)
    false_alarms: list = field(default_factory=list)

    @property
    def recall(self):
        return 1 - len(self.missed) / self.secrets

    @property
    def precision(self):
        return self.true_alarms / (self.true_alarms + len(self.false_alarms))


def alarms(text):
    """As a scan meets it: in a message's row, through the filter."""
    row = json.dumps({"text": text}).encode()
    suspects = [value for sifted in sift_rows([("key", row)]) for _, value in sifted.suspects]
    texts = (each for value in suspects for _, each in texts_in(value, TextPlace(), ()))
    return [hit.value.decode() for each in texts for hit in find_hits(each)]


def is_of(secret, value):
    """It holds the secret, or is at least half of it or 16 characters of it."""
    secret, value = ("".join(each.replace("\\n", "").split()) for each in (secret, value))
    return secret in value or (value in secret and len(value) >= min(len(secret) / 2, 16))


def measure(seeds):
    rates = Rates()
    for sample in (each for seed in seeds for each in samples(seed)):
        raised = alarms(sample.text)
        right = [value for value in raised if sample.secret and is_of(sample.secret, value)]
        rates.secrets += sample.secret is not None
        rates.harmless += sample.secret is None
        rates.true_alarms += bool(right)
        rates.missed += [sample] if sample.secret and not right else []
        rates.false_alarms += [(sample, value) for value in raised if value not in right]
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--each", action="store_true", help="print each miss and false alarm")
    options = parser.parse_args()
    rates = measure(options.seeds)
    for sample in rates.missed if options.each else ():
        print("missed", sample.kind, repr(sample.text[:240]))
    for sample, value in rates.false_alarms if options.each else ():
        print("false", sample.kind, repr(value[:60]), "in", repr(sample.text[:160]))
    print(
        f"{rates.secrets} secrets, {rates.harmless} harmless texts: {len(rates.missed)} missed, "
        f"{len(rates.false_alarms)} false alarms. "
        f"Recall {rates.recall:.1%}, precision {rates.precision:.1%}."
    )


if __name__ == "__main__":
    main()
