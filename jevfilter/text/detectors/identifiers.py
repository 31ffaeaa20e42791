"""Finds emails, and phone, card, bank and national numbers."""

import importlib
import re
from collections.abc import Iterator

import phonenumbers
from stdnum import iban, luhn

from jevfilter.text.detectors import Match
from jevfilter.text.detectors.patterns import matches

_AT, _DOT = r"(?:@| ?[\[({] ?at ?[\])}] ?)", r"(?:\.| ?[\[({] ?dot ?[\])}] ?)"
_EMAIL = (
    rf"(?i)[\pL\pN_][\pL\pN_.%+-]*{_AT}(?:[\pL\pN-]+{_DOT})+\pL{{2,}}"
    r"|\b[\w.]+(?: dot \w+)* at \w+ dot (?:com|net|org|edu|\w\w(?: dot \w\w)?)\b"
)
_NUMBER = r"[+(]{0,2}\d(?:[ \x{a0}./()-]{0,2}\d){5,}(?:x\d{1,5})?"
_IBAN = r"(?i)\b[a-z]{2}\d\d(?: ?[a-z\d]{4}){2,7}(?: ?[a-z\d]{1,4})?\b"
_CODE = r"\b[A-Z]{0,6} ?\d(?:[ .-]?[A-Z\d]){5,17}\b"
_DATE_OR_AMOUNT = re.compile(
    r"(19|20)\d\d([-/.])\d\d?\2\d\d?( .*)?|\d\d?([-/.])\d\d?\4(19|20)?\d\d( .*)?"
    r"|(19|20)\d\d ?- ?(19|20)?\d\d|\d+\.\d+|\d{1,3}(\.\d{1,3}){3}|\d+([ .]000)+"
)
_CARD = re.compile(
    r"[2-6]\d{12,18}|[2-6]\d{3}([ -])(\d{4}\1\d{4}\1\d{1,4}(\1\d{3})?|\d{6}\1\d{4,5})"
)
# What is said just before a number tells its kind. The nearest word counts.
_CUES = re.compile(
    r"\b(?:(?P<phone>(?:tele|cell ?)?phone|tel|telefon\w*|teléfono|téléphone|mobile?|cell|fax"
    r"|call\w*|text|ring|dial|sms|whatsapp|signal|reach|contact|(?:my|his|her|our|new) number)"
    r"|(?P<card>card|cc|visa|mastercard|amex)"
    r"|(?P<bank>account|acct|a/c|routing|sort code|iban|konto\w*)"
    r"|(?P<national_id>ssn|social security|passport|licen[cs]e|national (?:id|insurance)|nino|nhs"
    r"|tax ?(?:id|payer|number)|steuer\w*|id card|dni|nie|cpf|bsn|pesel|aadhaa?r"
    r"|codice fiscale|nir)"
    r"|(?P<other>order|invoice|tracking|ticket|ref|reference|serial|isbn|imei|sku|version|build"
    r"|case|code|id|parcel|booking|error|timestamp|population|total))\b",
    re.IGNORECASE,
)
_CUE_CHARACTERS = 45
# Forms that a check digit or their punctuation makes unmistakable, each with its validator.
_NATIONAL = {
    r"\b\d{3}-\d\d-\d{4}\b": "us.ssn",
    r"\b\d{3}\.\d{3}\.\d{3}-\d\d\b": "br.cpf",
    r"\b\d{8}-?[A-Z]\b": "es.dni",
    r"\b[XYZ]-?\d{7}-?[A-Z]\b": "es.nie",
    r"\b[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]\b": "it.codicefiscale",
    r"\b[12] ?\d\d ?\d\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d\b": "fr.nir",
    r"\b\d{17}[\dX]\b": "cn.ric",
    r"\b\d{6}-\d{4}\b": "se.personnummer",
    r"\b[A-Z]{5}\d{4}[A-Z]\b": "in_.pan",
    r"\b[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d\b": "mx.curp",
    r"\b[A-CEGHJ-PR-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]\b": None,  # British, with no check digit.
}
_REGIONS = ("US", "GB", "DE", "FR", "ES", "IT", "NL", "AU", "IN", "BR")


def identifiers(text: str) -> Iterator[Match]:
    """The surest kinds come first, for a caller that keeps the first of those that overlap."""
    yield from matches(_EMAIL, text, "email")
    for match in matches(_IBAN, text, "bank"):
        # The pattern may have taken the next words for more groups.
        ends = [match.end, *(n for n in range(match.end - 1, match.start, -1) if text[n] == " ")]
        if end := next((n for n in ends if iban.is_valid(text[match.start : n], False)), None):
            yield match._replace(end=end)
    for pattern, name in _NATIONAL.items():
        for match in matches(pattern, text, "national_id"):
            written = text[match.start : match.end]
            if _cue(text, match.start) not in {"other", "card", "phone"} and (
                not name or importlib.import_module(f"stdnum.{name}").is_valid(written)
            ):
                yield match
    for match in matches(_NUMBER, text, ""):
        yield from _in_digits(text, match)
    for match in matches(_CODE, text, "national_id"):
        written = text[match.start : match.end].lstrip()
        is_number = sum(map(str.isdigit, written)) >= 6 and not _DATE_OR_AMOUNT.fullmatch(written)
        if is_number and _cue(text, match.start) == "national_id":
            yield match._replace(start=match.end - len(written))


def _cue(text: str, start: int) -> str | None:
    cues = list(_CUES.finditer(text, max(0, start - _CUE_CHARACTERS), start))
    return cues[-1].lastgroup if cues else None


def _in_digits(text: str, match: Match) -> Iterator[Match]:
    start, end = match.start, match.end
    if text[start] == "(" and ")" not in text[start:end]:
        start += 1
    written, before, after = text[start:end], text[max(0, start - 1) : start], text[end : end + 1]
    if before and ((before.isascii() and before.isalnum()) or before in "$€£#_=/"):
        return
    if (after.isascii() and after.isalpha()) or _DATE_OR_AMOUNT.fullmatch(written):
        return
    digits, cue = re.sub(r"\D", "", written.partition("x")[0]), _cue(text, start)
    card = _CARD.match(written)  # An expiry date may follow.
    if card and cue != "other" and luhn.is_valid(re.sub(r"\D", "", card[0])):
        yield Match("card", start, start + card.end())
    elif cue == "card" and 12 <= len(digits) <= 19:
        yield Match("card", start, end)
    elif cue in {"bank", "national_id"} and len(digits) <= 20:
        yield Match(cue, start, end)
    elif 7 <= len(digits) <= 15 and (cue == "phone" or (cue != "other" and _is_phone(written))):
        yield Match("phone", start, end)
    elif len(digits) > 15 and cue != "other":  # Several numbers in a row.
        for found in phonenumbers.PhoneNumberMatcher(written, _REGIONS[0], max_tries=len(written)):
            yield Match("phone", start + found.start, start + found.end)


def _is_phone(written: str) -> bool:
    """With no word about it, a number must be written like one, and exist in some country."""
    if re.fullmatch(r"(\(\d{3}\) ?|\d{3}[-.])\d{3}[-.]\d{4}(x\d+)?", written):
        return True
    if written[0] not in "+(0" and not re.fullmatch(r"\d{2,5}([ -]\d{2,5}){1,4}", written):
        return False
    for region in _REGIONS:
        try:
            number = phonenumbers.parse(written, region)
        except phonenumbers.NumberParseException:
            continue
        if written[0] == "+":
            return bool(phonenumbers.is_possible_number(number))
        if phonenumbers.is_valid_number(number) and len(str(number.national_number)) >= 9:
            return True
    return False
