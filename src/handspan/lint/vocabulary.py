"""Tells the words that say something about a tool from those that could describe any."""

import re
from functools import lru_cache

from handspan.sources.search.words import UNSPACED, words


@lru_cache(maxsize=20_000)
def stem(word: str) -> str:
    """Rough, but enough to join `queries` with `query`, and `updated` with `update`."""
    word = re.sub(r"(?<=..)ie[sd]$", "y", word)
    return re.sub(r"(?<=...)(?:ings?|ed|es|e|(?<!s)s)$", "", word)


def _stems(text: str) -> frozenset[str]:
    return frozenset(map(stem, text.split()))


_ENGLISH = _stems("the of and for with that this it its from when by is are not which or you to what")
GRAMMAR = _ENGLISH | _stems(
    """a an as at be been being but can could did do does don each else etc e g had has have here i if
    in into just may might more most must my no on one only onto other our out over s shall should so some
    such t than their them then there these they those through too up upon us via was we were whether
    while whose will within without would your about all also any anything everything something both
    very whenever"""
)
FETCHES = _stems("get fetch find list look lookup search query read retrieve show view check browse obtain")
LOOKUPS = FETCHES | _stems("describe count inspect calculate compute estimate")
CHANGES = _stems(
    """create add insert update edit modify change set put patch delete remove erase drop purge destroy
    cancel send post publish submit pay charge refund transfer buy sell book reserve write save store upload
    mark assign approve reject close open start stop restart run execute move copy rename reset revoke grant
    invite notify register schedule archive merge deploy replace lock claim issue place checkout
    increment"""
)
FILLER = _stems(
    """get fetch query retrieve obtain return give provide take accept handle process manage perform execute
    run work operate deal help helper helpful assist allow let enable support use useful usage call invoke
    make tool function method utility endpoint api interface wrapper service system backend module platform
    agent application app feature functionality capability operation action task job logic request response
    result input output parameter param argument arg value data info information detail thing stuff item
    object entity resource content kind type way case purpose situation scenario context need necessary
    require appropriate applicable relevant relate various different several many multiple general generic
    common certain specific specify given particular base correspond associate respective powerful flexible
    versatile robust simple easy easily quick quickly efficient efficiently effective effectively seamless
    seamlessly comprehensive advanced great good best important main nice proper properly correct correctly
    wide range variety lot always never otherwise want like please think feel free able design intend
    suitable accordingly possible available internal answer hand sort basically really todo tbd fixme
    description placeholder docstring
    record interact insight misc miscellaneous"""
)
# How the emptiest words begin in other widely used languages.
_FOREIGN_FILLER = re.compile(
    "informa|informe|consult|obten|obtien|obtém|obter|ottien|recuper|récupè|récupé|dato|dado|dati|donnée"
    "|daten|herramient|ferrament|strument|outil|werkzeug|funci|funç|funzi|fonction|funkt|funkc|abfrag|abruf"
    "|gegeven|cosa|coisa|chose|dinge|sachen|vari[ao]s|divers|verschieden|útil|utile|nützlich|neces|néces"
    "|nötig|bedarf|информац|данны|получ|запрос|инструмент|функци|различн|정보|조회|데이터|도구|जानकारी|bilgi"
    "|معلومات|بيانات"
    # and their longer words of grammar
    "|(?:para|est[aeo]|cuando|quando|sobre|pour|avec|dans|cette|très|faire|hacer|fazer|eine[mnrs]?|diese[rs]?"
    "|wenn|über|sehr|wird|kann|oder|quest[ao]|dell[aeo]|deze|voor|over|этот|когда|очень)$"
)
_UNSPACED_FILLER = re.compile(
    "信息|資訊|查询|查詢|获取|獲取|数据|數據|工具|处理|處理|相关|相關|各种|各種|用于|用於|这个|這個|一个|可以|需要"
    "|详情|詳細|管理|使用|功能|操作|情報|取得|データ|ツール|処理|関連|必要|ข้อมูล|[的了是和\u3041-\u309f]"
)


def is_english(text: str) -> bool:
    """By its grammar or, as a short description may have none, by its verb or its filler."""
    found = [stem(word) for word in words(text)]
    if sum(word.isascii() for word in found) < 0.9 * len(found):
        return False
    grammar = sum(word in _ENGLISH for word in found)
    known = sum(word in GRAMMAR or word in FILLER for word in found)
    return grammar >= 0.1 * len(found) or known >= 0.3 * len(found) or found[0] in LOOKUPS | CHANGES


def specific(text: str, english: bool) -> set[str]:
    """The stems that are neither grammar nor filler. In other languages, short words count as grammar."""
    found = words(text if text.isascii() else _UNSPACED_FILLER.sub(" ", text))
    if not english:
        found = [word for word in found if len(word) >= _shortest(word) and not _FOREIGN_FILLER.match(word)]
    return set(map(stem, found)) - GRAMMAR - FILLER


def weight(stems: set[str]) -> float:
    """In words. Pairs of characters overlap, and it takes more of them to spell a word in Thai."""
    return sum((0.25 if each < "\u3000" else 0.6) if UNSPACED.match(each) else 1 for each in stems)


def _shortest(word: str) -> int:
    return 4 if word < "\u0590" else 3 if word < "\u0e00" else 1 if UNSPACED.match(word) else 2
