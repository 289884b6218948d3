import pytest

from whisperq.errors import InputError
from whisperq.scoring.terms import Terms, read_terms


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Acme Cloud\nNestlé\nAcme, Inc.", "utf-8"),
        ("Acme Cloud\r\nNestlé\r\nAcme, Inc.\r\n", "utf-8-sig"),
        ("Acme Cloud\r\nNestlé\r\nAcme, Inc.\r\n", "utf-16"),
        ("Acme Cloud\rNestlé\rAcme, Inc.\r", "cp1252"),
        ("\n Acme\u00a0 Cloud\t\n\u00a0\n\u200b\nNestlé\u00a0\n---\nAcme, Inc.\n\n", "utf-8"),
        ('"Acme Cloud"\n""\nNestlé;;\n,,\n"Acme, Inc.",\n', "utf-8"),
        ("Acme Cloud\nNestlé\nACME CLOUD\nacme-cloud\nNESTLE\u0301\nAcme, Inc.", "utf-8"),
    ],
)
def test_a_file_is_read_as_people_save_it(tmp_path, text, encoding):
    (path := tmp_path / "terms.txt").write_bytes(text.encode(encoding))
    assert read_terms(str(path)) == ("Acme Cloud", "Nestlé", "Acme, Inc.")


def test_quotes_and_symbols_of_a_term_stay(tmp_path):
    (path := tmp_path / "terms.csv").write_text('"The ""Big"" One"\nC\nC++\nC#\n#MeToo\n')
    assert read_terms(path) == ('The "Big" One', "C", "C++", "C#", "#MeToo")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        ("folder", "is a folder"),
        (b"", "has no term"),
        (b'\xef\xbb\xbf \r\n""\r\n', "has no term"),
        (b"PK\x03\x04\x14\x00\x00", "is not text"),
    ],
)
def test_a_file_without_terms_is_refused_by_name(tmp_path, content, cause):
    path = tmp_path / "names.txt"
    if content == "folder":
        path.mkdir()
    elif content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=rf"^--terms: .*names\.txt.* {cause}"):
        read_terms(path)


# language, the term, texts that have it once, and texts that do not have it
OCCURRENCES = [
    ("en", "Ace", ["ACE.", "Ace's", "Ace’s", "'Ace'", "Ace-based", "Ａｃｅ", "Ace™", "so...Ace"], ["place", "aces"]),
    ("en", "Acme Cloud", ["acme-cloud", "Acme\u00a0\n Cloud", "Acme‑Cloud"], ["AcmeCloud", "Acme. Cloud", "Acme"]),
    ("en", "GPT-4", ["gpt 4", "GPT-4."], ["GPT-4.5", "GPT-4o", "GPT-40"]),
    ("en", "C++", ["c++.", "C++17", "C/C++"], ["C", "C#", "C+"]),
    ("en", "C", ["in C.", "C/C++"], ["C++", "C#"]),
    ("en", "AT&T", ["at&t's"], ["at t", "AT and T"]),
    ("en", "AT", ["at"], ["AT&T"]),
    ("en", "Node.js", ["node.JS."], ["nodexjs", "node js"]),
    ("en", ".NET", ["in .net", "(.NET)"], ["the net", "Yes. Net", "acme.net"]),
    ("en", "Net", ["Yes. Net"], [".NET"]),
    ("en", "a.*(b", ["A.*(B"], ["axb"]),
    ("en", "Acme Inc.", ["Acme Inc", "Acme Inc."], ["Acme Income"]),
    ("en", "O'Brien", ["O’Brien's"], ["Brien"]),
    ("en", "Don", ["Don's"], ["don't"]),
    ("en", "Colour One", ["colour one"], ["color 1"]),
    ("fr", "Orléans", ["d'ORLÉANS", "Orle\u0301ans"], ["Orleans"]),
    ("de", "Weiß", ["WEISS"], ["Weis"]),
    ("tr", "Işık", ["IŞIK", "ışık'ın"], ["isik"]),
    ("tr", "İzmir", ["izmir'de", "İZMİR"], []),
    ("hi", "राम", ["राम ने"], ["रामायण", "आराम", "रामू"]),
    ("zh", "华为", ["我用华为手机", "华 为"], ["中华，为了"]),
    (None, "iPhone", ["我的iphone坏了", "iPhone을"], ["我的iPhones"]),
    ("ja", "ソニー", ["これはｿﾆｰです"], ["ソニ"]),
    ("th", "ไทย", ["ประเทศไทยมี"], ["ไทยิ"]),
    ("ko", "삼성", ["삼성은"], ["삼섬"]),
]


@pytest.mark.parametrize(("language", "term", "having", "lacking"), OCCURRENCES)
def test_what_counts_as_a_term(language, term, having, lacking):
    counts = {text: Terms([term]).count(text, language) for text in having + lacking}
    assert counts == {text: {term: 1} if text in having else {} for text in counts}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Acme Cloud by Acme", {"Acme Cloud": 1, "Acme": 1}),
        ("Acme Cloud Run", {"Acme Cloud": 1}),
        ("Acme Cloud Pro Max", {"Acme Cloud Pro Max": 1}),
        ("Acme Cloud Pro Acme Acme", {"Acme Cloud": 1, "Acme": 2}),
        ("", {}),
    ],
)
def test_each_occurrence_counts_once(text, expected):
    assert Terms(["Acme", "ACME", "Acme Cloud", "Cloud Run", "Acme Cloud Pro Max", ""]).count(text, "en") == expected


@pytest.mark.parametrize(
    ("reference", "heard", "expected"),
    [
        ("ACME AND ACME", "Acme and acne", (1, 2)),
        ("Acme", "Acme Acme Acme", (1, 1)),
        ("Acme Cloud", "Acme clown", (0, 1)),
        ("nothing", "Acme", (0, 0)),
    ],
)
def test_recall(reference, heard, expected):
    assert Terms(["Acme", "Acme Cloud"]).recalled(reference, heard, "en") == expected
