"""The English that telling a correction from a lookalike depends on."""

import re

from icecli.memory.corrections.claims import stems

ADDS = re.compile(
    r"(?i)\b(?:also|too|as well|in addition|additionally|another|alongside|on top of|plus|both"
    r"|extra|a second|a third)\b"
)
UPDATES = re.compile(r"(?i)\b(?:now(?:adays)?|actually|currently|these days|as of|since|new|starting|in fact|sorry)\b")
RETRACTS = re.compile(
    r"(?i)\b(?:any ?more|no (?:longer|more)|going forward|shut down|(?:pulled|dropped) out|instead|rather than"
    r"|correction|update:|turns out|after all|from now on|wrong|mistake|mis(?:heard|read|spoke|typed|remembered)"
    r"|tak(?:en|es|ing) (?:over|out|off)|decided against|(?:not|n't) .* until|is back|change of)\b|, not\b"
)
EVENTS = re.compile(
    r"(?i)(?<!\bis )(?<!\bare )\b(?:was|were|had|visited|joined|fixed|added|broke|met|ran|bought|saw|wrote|won"
    r"|made|released|shipped|found"
    r"|attended|went|spoke|ate|travell?ed|reported|failed|crashed|asked|finished|watched|grew up"
    r"|studied)\b(?! (?:call|login)s?)"
)
_CHANGE_WORDS = """moved moving changed change switched switching migrated replaced replacing swapped upgraded
downgraded updated renamed relocated rescheduled postponed delayed pushed brought transferred raised increased bumped
lowered reduced decreased cut dropped shortened extended resized grown shrunk promoted rewritten rewrote rebuilt
ported passed handed left quit stopped cancelled canceled ditched ripped removed retired renewed gone became favour
favor sold gave ended slipped climbed rose risen fell fallen trimmed doubled halved scaled shifted pivoted converted
closed abandoned upped tightened relaxed expanded flipped traded rotated revised reverted reordered reassigned
deferred decommissioned reimaged took stepped turned reenabled re-enabled repainted disabled deprecated migrating
rebooked renegotiated reconfigured reset slowed sped lengthened widened narrowed loosened"""
CHANGES = frozenset(_CHANGE_WORDS.split())
REJECTS = CHANGES | {"from", "off", "not", "instead", "than", "no", "never", "against"}
NEWS = stems(
    f"{_CHANGE_WORDS} now actually currently anymore longer instead rather correction update"
    f" new sorry oh ok got up down"
)
# Ways to name one attribute. A sentence may leave it unsaid, but two different ones are not rivals.
ASPECTS = [
    stems(group)
    for group in (
        "port listen",
        "version",
        "price cost",
        "address url",
        "weight weigh",
        "start begin open",
        "end close finish",
        "due deadline",
        "limit cap maximum max threshold",
    )
]
FILLER_STEMS = NEWS.union(
    *ASPECTS,
    stems(
        "day turn since fact get use run live set go went take put keep make call find sit"
        " locate store host handle happen"
        " come plan mind decide pick fully last week month year today yesterday recently morning finally value must"
        " least will need want tell said wrong full"
    ),
)
# Verbs that have room for one thing at a time, and those that have room for many.
ONE = stems(
    "live work prefer drive go meet run cost report bank stay sit point target depart leave"
    " arrive default commute listen"
    " lie reside deploy park pay rent expire start end open close last weigh earn belong"
)
MANY = stems(
    "like love enjoy hate dislike allergic intolerant speak know support own depend learn play"
    " include accept contain has"
    " have need want use eat drink interested friend compatible available good attend teach study read subscribe"
    " volunteer allow require member avoid grow integrate link cause trigger used invite certified qualified get"
    " ship deliver sell"
)
ATTRIBUTES = stems(
    "color colour order branch name manager policy editor font provider format language engine mode level status theme"
    " owner default region zone database framework library tool shell strategy method type plan"
    " tier codename style drink"
    " favourite favorite preferred usual main primary current goal title role job password host bucket queue channel"
    " backend cache broker server platform system model algorithm encoding currency unit license licence address car"
    " gateway endpoint domain hostname username prefix lead contact venue location timezone"
)
OPPOSITES = [
    stems(group)
    for group in (
        "on off",
        "before after",
        "least most",
        "tabs spaces",
        "enabled disabled skipped",
        "true false",
        "public private",
        "open closed",
        "required optional mandatory",
        "manual hand automatic manually automatically generated",
        "red green blue yellow orange purple black white grey gray pink brown",
        "light dark",
        "short long brief detailed concise verbose",
        "single engaged married divorced",
        "junior senior staff principal",
        "blocked unblocked",
        "pending approved rejected denied",
        "broken fixed repaired",
        "supported unsupported deprecated",
        "free paid",
        "remote onsite hybrid online person",
        "vegan vegetarian pescatarian",
    )
]
NO_SUBJECT = stems("note fact item todo entry line test memory reminder idea tip fyi")
SETTINGS = stems("staging production prod dev development qa sandbox canary preview")
UNITS = [
    stems(group)
    for group in ("ms s second sec minute min hour h day week month year night", "kb mb gb tb", "kg g lb pound mg mcg")
]
