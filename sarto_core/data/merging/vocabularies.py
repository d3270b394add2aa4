"""Compares the words that clients use in one column, or for the classes of the target."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sarto_core.config.mapping import UNDECIDED
from sarto_core.data.merging.differences import Difference
from sarto_core.data.merging.targets import in_label_order
from sarto_core.data.normalisation import BOOLEANS, NO_VALUE, key_among
from sarto_core.names import name_some

_MOST_WORDS = 50
_ROWS_FOR_CODING = 20
_ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
_SYNONYMS = (
    {word: str(number) for number, word in enumerate(_ROMAN, 1)},
    dict.fromkeys(("m", "male", "man", "men"), "m")
    | dict.fromkeys(("f", "w", "female", "woman", "women"), "f"),
    {word: str(side) for word, side in BOOLEANS.items()} | {"-1": "0"},
)
_STRAY_MARKS = ".,;:!?*'\"` "


class Vocabulary(NamedTuple):
    """One client's words."""

    words: Collection[str]
    rows: int
    confirmed: bool = False


class WordComparison(NamedTuple):
    """What a comparison of the clients' words found."""

    aliases: dict[str, str]
    """Words that can only mean one that other clients use."""
    differences: list[Difference]


def compare_words(
    name: str, by_client: Mapping[str, Vocabulary], *, target: bool = False
) -> WordComparison:
    """Find the clients that say the same things in other words than most do."""
    key, found = (
        key_among(word for one in by_client.values() for word in one.words),
        WordComparison({}, []),
    )
    spelled = {key(word): word for one in by_client.values() for word in one.words}
    users: dict[frozenset[str], list[str]] = {}
    for client, one in by_client.items():
        if words := frozenset(map(key, one.words)) - NO_VALUE:
            users.setdefault(words, []).append(client)
    if len(users) < 2 or len(users) > _MOST_WORDS or max(map(len, users)) > _MOST_WORDS:
        return found
    usual = max(
        users, key=lambda w: (len(w) > 1, len(users[w]), sum(by_client[c].rows for c in users[w]))
    )
    unlike = []
    for words, all_clients in users.items():
        new, lost = words - usual, usual - words
        clients = [client for client in all_clients if not by_client[client].confirmed]
        # Words that some client uses side by side are different things.
        if not (new and lost and clients) or any(new & other and lost & other for other in users):
            continue
        ours, theirs = (in_label_order(spelled[k] for k in keys) for keys in (words, usual))
        text = (
            f"{'The target' if target else 'Column'} {name} is written {name_some(ours)} at "
            f"{name_some(clients)}, and {name_some(theirs)} at {name_some(users[usual])}."
        )
        if matches := _matches(words, usual):
            found.aliases.update({spelled[old]: spelled[same] for old, same in matches.items()})
            pairs = name_some(f"{spelled[old]} as {spelled[same]}" for old, same in matches.items())
            text += f" So sarto reads {pairs}. If they differ, map the column with values: {{}}."
            found.differences.append(Difference(name, text))
            continue
        big = all(
            by_client[client].rows >= _ROWS_FOR_CODING for client in (*clients, *users[usual])
        )
        if (mistake := _is_mistake(words, usual, users, target=target, big=big)) is None:
            continue
        text += " Say which is which in data.mapping. If they truly differ, map it with values: {}."
        unsettled = ours if _is_numeric(words) else [w for w in ours if key(w) in new]
        rules = {client: {"values": dict.fromkeys(unsettled, UNDECIDED)} for client in clients}
        unlike.append(Difference(name, text, rules, mistake))
    # Where every client has words of its own, such as its wards, one line says so.
    sure = [difference for difference in unlike if difference.mistake]
    found.differences.extend(sure or unlike[:1])
    return found


def find_slips(
    name: str, by_client: Mapping[str, Collection[str]], counts: Mapping[str, int] | None
) -> WordComparison:
    """Find the classes that are typos. `counts` are training rows, if all clients share them."""
    holders = Counter(word for words in by_client.values() for word in words)
    found, key = WordComparison({}, []), key_among(holders)
    if len(holders) > _MOST_WORDS:
        return found
    rows: Counter[str] = Counter()
    for word, count in (counts or {}).items():
        rows[key(word)] += count
    spelled = {key(word): word for word in holders}
    for odd, word in spelled.items():
        if (bare := odd.strip(_STRAY_MARKS)) != odd and bare in spelled and odd[0] != ".":
            found.aliases[word] = spelled[bare]
            clients = [client for client, words in by_client.items() if word in words]
            text = f"The target {name} holds {word!r} at {name_some(clients)}, read as {spelled[bare]}."
            found.differences.append(Difference(name, text))
    spelled = {odd: word for odd, word in spelled.items() if word not in found.aliases}
    if len(spelled) < 3 or spelled.keys() <= BOOLEANS.keys():
        return found
    for odd, word in spelled.items():
        others = [other for other in spelled if other != odd]
        if counts is None:
            common = [other for other in others if holders[spelled[other]] > holders[word] == 1]
        else:
            common = [
                o for o in others if rows[o] >= max(20, (20 if rows[odd] < 3 else 100) * rows[odd])
            ]
        near = [other for other in common if _one_slip_apart(odd, other)]
        lone_word = counts is not None and not _is_numeric([odd]) and _is_numeric(common)
        mistake = lone_word or (
            len(near) == 1 and not any(_one_slip_apart(near[0], o) for o in common)
        )
        if len(common) < 2 or not (
            mistake or (counts is not None and rows[odd] < 3 and len(others) < 10)
        ):
            continue
        clients = [client for client, words in by_client.items() if word in words]
        text = (
            f"The target {name} holds {word!r} at {name_some(clients)}, which is rare beside "
            f"{name_some(spelled[other] for other in common)}. Correct it, or say in data.mapping "
            "what it means. If it is a class of its own, map the target with values: {}."
        )
        rule = {"values": {word: spelled[near[0]] if near else UNDECIDED}}
        found.differences.append(Difference(name, text, dict.fromkeys(clients, rule), mistake))
    return found


def _matches(words: frozenset[str], usual: frozenset[str]) -> dict[str, str]:
    """The usual word for each new one, if there is just one way to pair them."""
    new, lost = sorted(words - usual), usual - words
    tried = [
        {a: [b for b in lost if table.get(a, a) == table.get(b, b)] for a in new}
        for table in _SYNONYMS
    ]
    tried.append({a: [b for b in lost if _abbreviates(a, b) or _abbreviates(b, a)] for a in new})
    for number, options in enumerate(tried):
        pairs = {a: same[0] for a, same in options.items() if len(same) == 1}
        one_way = len(set(pairs.values())) == len(pairs) == sum(map(bool, options.values()))
        whole = len(pairs) == min(len(new), len(lost))
        # A single pair may be chance, unless it is of the sexes or completes a yes and no.
        enough = (
            len(pairs) > 1
            or number == 1
            or (
                number == 2
                and len(words) == len(usual) == 2
                and (words | usual) == {"-1", "0", "1"}
            )
        )
        if pairs and one_way and whole and enough:
            return pairs
    return {}


def _is_mistake(
    words: frozenset[str],
    usual: frozenset[str],
    users: Mapping[frozenset[str], Sequence[str]],
    *,
    target: bool,
    big: bool,
) -> bool | None:
    """True if these cannot be different things, False if they may be, and `None` if that is usual."""
    same_size, agreed = len(words) == len(usual), len(users[usual]) > 1
    numeric = _is_numeric(words), _is_numeric(usual)
    if words & usual:
        # As with 0 and 1 against 1 and 2, or M and F against M and W.
        if not (big and same_size and sum(len(user) > target for user in users) == 2):
            return None
        if target and all(numeric):
            ours, theirs = (sorted(map(float, vocabulary)) for vocabulary in (words, usual))
            shifted = {a - b for a, b in zip(ours, theirs, strict=True)} in ({1}, {-1})
            return len(words) == 2 if shifted else None
        return False if 2 * len(words & usual) <= len(words) else None
    if not target:
        coded = numeric[0] != numeric[1] and same_size and (len(words) == 2 or agreed)
        return coded if min(len(words), len(usual)) > 1 else None
    yes_and_no = [
        len(vocabulary) == 2 and vocabulary <= BOOLEANS.keys() for vocabulary in (words, usual)
    ]
    if numeric[0] != numeric[1] or (any(yes_and_no) and not all(numeric)):
        return True
    alone = len(users) == 2 and len(users[words]) == 1
    if len(words) == 1:
        return None
    return same_size and agreed and alone and not any(numeric)


def _is_numeric(words: Collection[str]) -> bool:
    return all(word.lstrip("-").replace(".", "", 1).isdecimal() for word in words)


def _abbreviates(short: str, long: str) -> bool:
    short = short.rstrip(".")
    return short.isalpha() and long.startswith(short) and long not in _ROMAN


def _one_slip_apart(typed: str, meant: str) -> bool:
    """One letter is missing, added or wrong, or two are swapped."""
    if len(meant) < 3 or meant in _ROMAN or any(map(str.isdigit, meant)):
        return False
    start = next(
        (n for n, (a, b) in enumerate(zip(typed, meant, strict=False)) if a != b),
        min(len(typed), len(meant)),
    )
    a, b = typed[start:], meant[start:]
    if not a[1:] and not b[1:] and not (typed[start - 1 : start].isalpha() and (a + b).isalpha()):
        return False  # as in grade A and grade B, or AB and AB+
    return a != b and (a[1:] in (b, b[1:]) or a == b[1:] or (a[1::-1] == b[:2] and a[2:] == b[2:]))
