"""Content words, and whether a text is English. Pure."""

import functools
import itertools
import re

FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about above after again all also am an and any are as at be because been before
        being between both but by can could did do does doing done down during each else for
        from get gets got had has have having he her here hers him his how i if in into is it
        its just may me might more most much many must my no nor not now of off on once one only
        or other our out over own s same shall she should so some such t than that the their
        them then there these they this those through to too under until up us very was we were
        what when where which while who whom whose why will with without would you your d ll m
        re ve don doesn didn isn""",
    )
)
# The commonest words of other languages in the Latin script, less those that English text uses.
_FOREIGN_WORDS = frozenset(
    re.findall(
        r"\w+",
        """der das und ist nicht ein eine einen dem mit sich auf für wie ich wer wann welche
        welcher welches wurde wird sind kann zu im wo warum viele nach bei oder mein meine
        werden haben el los las una que qué por para como cómo cuál cuándo dónde quién fue es se
        su puedo cuántos le les des est une dans pour qui pas sur avec je vous quel quelle
        combien où sont ce du au il di che della sono gli nel quale posso dove quanto uma não em
        dos você qual foi ao het een niet zijn voor hoe ik kan wat welke waar och att är det som
        på jag hur og ikke jeg nie się jest jak na czy jaki gdzie bir ve bu için nasıl nedir
        hangi ile yang dan untuk dengan apa bagaimana saya tidak của và là không có được nào și
        este cum în mikä miten että hogy az""",
    )
)
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|(?:[^\W_{UNSPACED}]|[\u0900-\u0dff])+")
_ASCII_WORD = re.compile("[A-Za-z0-9]+")  # The same there, and faster.
_OTHER_SCRIPT = re.compile("[\u0370-\u1dff\u2e80-\ud7ff]")
_ENDINGS = ("ies", "ied", "ing", "ed", "es", "s", "e", "y")
_FOREIGN_SHARE = 0.12


def words(text: str) -> list[str]:
    """In a script with no spaces, each pair of characters counts as a word."""
    return (_ASCII_WORD if text.isascii() else _WORD).findall(text)


def stem(word: str) -> str:
    word = word.lower()
    if word.endswith(_ENDINGS) and not word.endswith("ss"):
        for ending in _ENDINGS:
            if word.endswith(ending) and len(word) - len(ending) >= 3:
                return word[: -len(ending)]
    return word


def terms(text: str) -> set[str]:
    """The stems of the content words."""
    return {stem(word) for word in set(words(text.lower())) - FUNCTION_WORDS}


def is_foreign(text: str) -> bool:
    """Whether it is in another language than English. Names, code and a quoted phrase are not."""
    found, english, foreign = words(text), 0, 0
    if text.isascii() and _FOREIGN_WORDS.isdisjoint(map(str.lower, found)):
        return False
    for place, word in enumerate(found):
        if not word.isascii() and _OTHER_SCRIPT.search(word):
            # A lone Greek letter is a symbol.
            foreign += len(_OTHER_SCRIPT.findall(word)) > 1 or word >= "\u0900"
        elif word.islower() or (place == 0 and word.istitle()):
            if (lower := word.lower()) in _FOREIGN_WORDS or (word == lower and not word.isascii()):
                foreign += 1
            elif len(word) > 1 and lower in FUNCTION_WORDS:
                english += 1
    return foreign > english and foreign >= _FOREIGN_SHARE * len(found)


@functools.cache
def english_words(count: int) -> frozenset[str]:
    """The commonest, in lower case."""
    import wordninja

    return frozenset(itertools.islice(wordninja.DEFAULT_LANGUAGE_MODEL._wordcost, count))
