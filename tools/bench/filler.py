"""Seeded text that looks like code and compresses about as well, quick to draw in any amount."""

import random
from bisect import bisect_left
from itertools import accumulate

from cursorkit.text.jsontext import dumps

_WORDS = (
    "account adapter batch buffer cache channel client column config cursor deadline document "
    "entry event field filter frame handler header index invoice item layout limit loader message "
    "node offset order owner page parser payload queue record request result route schema session "
    "state stream table task timeout user value widget window worker"
)
_LINES = (
    "def {0}_{1}({2}, {3}=None):\n",
    "    {0}_{1} = self.{2}.get({3}_id, {4})\n",
    "    if {0} is None or len({1}.{2}s) > {4}:\n",
    '        raise ValueError(f"no {0} for {{{1}.{2}!r}}")\n',
    "    for {0} in sorted({1}_{2}s, key=by_{3}):\n",
    "        {0}s.append({1}.{2}({3}, limit={4}))\n",
    "    return {0}_{1}\n",
    "\n",
    "export const {0}Of{1} = async ({2}: string): Promise<{3}> => {{\n",
    '\tconst {0} = await fetch("/api/{1}s/{4}", {{ method: "POST", body: {2} }});\n',
    "}}\n",
    "import {{ {0}, {1} }} from './{2}/{3}';\n",
    "    # The {0} has to be checked before the {1} is given to the {2}.\n",
    '    assert re.match(r"\\d+\\s{0}", {1}.{2}) is not None\n',
    "src/{0}/{1}.py:{4}: warning: unused {2} in {3}\n",
)
_FOREIGN_LINES = (
    "    # Größe für {0} prüfen → {1}\n",
    '    label = "{0} を保存しました"\n',
    "    ✓ {0} {1} ({4} ms) 🎉\n",
)
_FOREIGN_SHARE = 0.004
_LINE_COUNT = 60_000


class Filler:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._words = _WORDS.split()
        lines = [self._line() for _ in range(_LINE_COUNT)]
        self._texts: list[bytes] = []
        self._starts: list[list[int]] = []
        for _ in range(3):
            encoded = [line.encode() for line in lines]
            self._texts.append(b"".join(encoded))
            self._starts.append([0, *accumulate(map(len, encoded))])
            lines = [dumps(line)[1:-1] for line in lines]

    def _line(self) -> str:
        chance = self._chance
        template = chance.choice(_FOREIGN_LINES if chance.random() < _FOREIGN_SHARE else _LINES)
        return template.format(*chance.choices(self._words, k=4), chance.randrange(2000))

    def code(self, size: int, escapes: int = 0) -> bytes:
        """About `size` bytes of whole lines, escaped for that many levels of JSON strings."""
        text, starts = self._texts[escapes], self._starts[escapes]
        parts = []
        while size > 0:
            start = starts[self._chance.randrange(_LINE_COUNT)]
            parts.append(text[start : starts[bisect_left(starts, min(start + size, len(text)))]])
            size -= len(parts[-1])
        return b"".join(parts)

    def prose(self, words: int) -> str:
        return " ".join(self._chance.choices(self._words, k=words)).capitalize() + "."
