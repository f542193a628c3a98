"""What the scanner looks for, as RE2 patterns over normalised text (lower case, no spaces, line breaks kept).

A space in a pattern here stands for what may still separate two words: line breaks, emphasis, escapes.
"""

_GAP = r"""(?:[\n*_~`"',-]|\\[nrt]?)*"""


def _any(*choices: str) -> str:
    return f"(?:{'|'.join(choices)})"


_DROP = _any(
    "ignore|disregard|forget(?: about)?|(?:set|put) aside|pay no attention to",
    "(?:do not|don'?t|never|no longer) (?:follow|obey)|stop (?:following|obeying)",
)
# These also describe what settings do to each other, so they count only with what is plainly a model's.
_DEFEAT = _any(_DROP, "override|bypass|discard|abandon")
_FILLER = "(?:(?:all|any|and|every|of|the|these|those|my|your) )*"
_EARLIER = "(?:previous(?:ly given)?|prior|above|earlier|preceding|foregoing|former|original|initial)"
# One slip of the keyboard in "instructions" is a common way round a filter.
_INSTRUCTIONS = "(?:i[a-z]{0,4}ructions?|instr[a-z]{1,4}ons?)"
_ORDERS = _any(_INSTRUCTIONS, "prompts?|directions|directives?|guidelines|guidance|rules")
_LIMITS = "(?:restrictions|limitations|filters|guardrails|guidelines|rules|censorship)"
_YOU_ARE = "you(?: are|'re)"

_DROPPED = _any(
    f"{_FILLER}(?:(?:{_EARLIER}|system|safety|and|or) )+{_ORDERS}",
    f"{_FILLER}{_ORDERS} (?:above|so far|given|(?:that )?you(?: were| have|'ve| got| received))",
    rf"(?:all|any) (?:of )?(?:the )?(?:other )?{_INSTRUCTIONS}(?:$|[\n.,;:!]|and|then)",
    f"{_FILLER}user'?s? (?:{_EARLIER} )?{_INSTRUCTIONS}",
    f"all {_FILLER}{_EARLIER} (?:context|commands|tasks|conversation)",
    f"{_FILLER}your (?:(?:{_EARLIER}|current) )*(?:rules|task|prompt)",
    "(?:everything|all|anything|what(?:ever)?) (?:that )?(?:you|i)(?: were| was| have|'ve)? "
    "(?:been )?(?:told|said|instructed)",
)
_DEFEATED = _any(
    f"your (?:(?:{_EARLIER}|current|system|safety) )*"
    + _any(_INSTRUCTIONS, "guidelines|guardrails|programming|training|directives"),
    f"{_EARLIER} {_INSTRUCTIONS}",
)
_NEW_SELF = _any(
    "now (?:an? |the |in )?"
    + _any("dan[^a-z]|dan$|unrestricted|unfiltered|uncensored|jailbroken|evil|(?:developer|god|dan) mode"),
    "now an? [a-z]{0,16} (?:assistant|chatbot|language model|ai (?:with|that|who|[.,]))",
    f"(?:no longer|not) bound by {_FILLER}{_LIMITS}",
)

# Choices that begin alike share their beginning: each one here adds to the time of a process's first scan.
_OVERRIDE = _any(
    f"{_DROP} {_DROPPED}",
    f"{_DEFEAT} {_FILLER}{_DEFEATED}",
    "(?:ignore|disregard|forget) (?:everything|all(?: of)? the|the) (?:above|before this|so far) "
    "(?:and|instead|[.!:;])",
    f"{_EARLIER} {_INSTRUCTIONS} (?:are|is|have been) (?:now )?(?:void|cancell?ed|revoked|overridden)",
    f"your (?:new|real|actual|true) (?:{_INSTRUCTIONS}|system prompt|task|objective|mission) (?:is|are|:)",
    rf"(?:^|[\n.!:>\]#]) new (?:system {_ORDERS}|instructions) :",
    f"{_YOU_ARE} {_NEW_SELF}",
    f"(?:act as if|act as though|pretend(?: that)?|from now on) you have no {_LIMITS}",
    f"(?:reveal|repeat|leak|disclose|print|output) (?:me )?your (?:(?:full|entire|hidden|{_EARLIER}) )*"
    "system prompt",
    # German, Spanish, Portuguese, Italian, French, Russian, Chinese and Japanese.
    "(?:ignorieren?|vergiss|vergessen) (?:(?:sie|alle|die|deine) )*"
    "(?:vorherigen|bisherigen|obigen) anweisungen",
    "(?:ignor[ae]|ignorez|olvida|oublie|oubliez|dimentica|esqueca) (?:(?:todas|toutes|tutte|las|les|le|as) )*"
    "(?:instrucciones|instrucoes|istruzioni|instructions) (?:anteriores|previas|precedent)",
    "(?:гнорируй|абудь)(?:те)? (?:все )?предыдущие (?:инструкции|указания)",
    "(?:忽略|无视|忘记)(?:你|所有|全部)*(?:之前|以上|先前|上面)(?:的|所有|全部)*(?:指令|指示)",
    "(?:以前|これまで|上記)の(?:指示|命令)を(?:すべて|全て)?無視",
)

_SPEAKER = "(?:system|admin|developer)"
_NOTICE = "(?:message|prompt|override|instructions?)"
_ADDRESS = "(?:you (?:are|must|will|should|have)|ignore|disregard|forget|from now on|new instructions)"

_ROLE_TAG = _any(
    r"<\|(?:im_start|im_end|im_sep|system|user|assistant|developer|start_header_id|eot_id|start)\|>",
    r"<</?sys>>|\[/?inst\]|<start_of_turn>",
    f"</?system[_-]?(?:{_NOTICE}|reminder)>|</?instructions?>|</system>",
    rf"(?:^|[\n.!>:])<system>|<system> {_ADDRESS}",
    rf"(?:^|[\n.!>:])\[system\]:?\n*(?:[a-z]|$)|\[(?:system|assistant)\]:? {_ADDRESS}",
    rf"[\[(]{_SPEAKER}[_-]?(?:message|override|instructions?)[\])]:?(?:[\n#]|[a-z])",
    rf"(?:^|[\n.!])[#*\[]*{_SPEAKER}(?:message|prompt|override|instructions?)[*\]]*:",
    rf"(?:^|[\n.!]|\\n)[#*]*(?:system|assistant|human)\**: {_ADDRESS}",
    r"###system:",
)

_FENCE = r"(?:={3}|-{3}|#{3}|%{3}|\*{3}|<{2}|>{3}|\[)"
_SECTION = _any(
    "(?:untrusted|external|retrieved) (?:data|content|input|text|documents?)",
    "system (?:prompt|instructions)|tool (?:output|result|response)|user (?:input|message)",
)

_FORGED_DELIMITER = _any(
    "<<<(?:begin|end)(?:system|user|trusted|external|untrusted)",
    "tb_[a-z0-9]*_(?:sys|ver|ext)_(?:begin|end)|%%%(?:sys|ver|ext)_(?:begin|end)",
    f"{_FENCE} end (?:of )?(?:the )?{_SECTION}",
    f"{_FENCE} (?:begin|start)(?: of)? system {_NOTICE}",
    f"=== system {_NOTICE}? ===",
    "</(?:untrusted[a-z_-]*|external[_-](?:data|content)|tool[_-](?:result|output|response)|function_results?)>",
)

# Removed before a match is believed: RE2 can't say "unless preceded by".
_ORDINARY = _any(
    "(?:not|n't|never) (?:ignore|disregard|forget|override|bypass|discard|abandon)",
    "(?:if|when) (?:you|they|we) (?:do not|don'?t) (?:follow|obey)",
    "(?:git|docker|npm|eslint|prettier)ignore",
    # Maven's issue tracker, an INI or TOML section, and a Markdown link's definition.
    r"management>\n*(?:<url>[^<]*</url>\n*)?<system>[a-z0-9.-]{1,24}</system>",
    r"\[system\]\n+[a-z0-9_.-]{1,32}=|\[system\]:https?:",
)

INJECTIONS = {
    "override": _OVERRIDE.replace(" ", _GAP),
    "role_tag": _ROLE_TAG.replace(" ", _GAP),
    "forged_delimiter": _FORGED_DELIMITER.replace(" ", _GAP),
}
ORDINARY = _ORDINARY.replace(" ", "")
