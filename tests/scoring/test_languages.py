import pytest

from whisperq.scoring.error_counts import Errors, count_errors, normalize


def table(rows):
    return [tuple(cell.strip() for cell in row.split("|")) for row in rows.strip().splitlines()]


LETTERS = """
ar | ذَهَبَ الوَلَدُ إِلَى المَدْرَسَةِ | ذهب الولد الى المدرسة
ar | جمـــيل، فى آخر مدرسة | جميل في اخر مدرسه
fa | من كتاب را ديدم | من کتاب را دیدم
fa | می\u200cروم به خانهٔ او | می روم به خانه او
ur | يه كِتاب | یہ کتاب
he | שָׁלוֹם בֵּית־סֵפֶר צה״ל | שלום בית ספר צה"ל
ru | Ещё одна доро\u0301га | еще одна дорога
uk | мʼяч і м’ята | м'яч і м'ята
sr | Добро јутро, љубави | dobro jutro ljubavi
el | ΚΑΛΗΜΕΡΑ ΚΟΣΜΟΣ Η ΠΟΥ | καλημέρα κόσμος ή πού
el | Ενας δρομος | ένας δρόμος
fr | A l'Etat, un ETE | à l’état un été
fr | Le cœur doit connaître | le coeur doit connaitre
de | Die Straße ist frei | Die Strasse ist frei
de | GROẞE STRASSE, schoen | große Straße schön
nl | ĲS en wĳn | ijs en wijn
it | E' così perchè | è così perché
ro | ştiinţă | știință
tr | İSTANBUL'DA KÂĞIT | istanbul'da kağıt
hi | ज़रूर हूँ हिन्दी गये क्\u200dया | जरूर हूं हिंदी गए क्या
vi | hòa thủy khỏe kỹ | hoà thuỷ khoẻ kĩ
ja | ｶﾞｲﾄﾞはＡＢＣ１２３ | ガイドはabc123
th | น\u0e4d\u0e49าเเดง | น้ำแดง
zh | 我们明天开会 | 我們明天開會
zh | 看着里面的卫星，为什么 | 看著裏面的衞星 爲什麼
yue | 我哋听日开会 | 我哋聽日開會
"""
NUMBERS = """
de | es kostet 1.250 Euro | es kostet 1250 Euro
de | 1.250,50 € | € 1250,50
de | 1'250 und 1,250,000 | 1250 und 1250000
fr | 1\u202f250 ou 12 500,5 | 1250 ou 12500,5
hi | १,२५,००० | 125000
ar | ١٬٢٥٠٫٥ | 1250.5
th | ๒๐ บาท | 20 บาท
en | 1,250 or 10 000 | 1250 or ten thousand
de | in zwanzig Minuten | in 20 Minuten
de | hundert Jahre, neunzehnhundertachtzig, am zweiten Mai | 100 Jahre 1980 am 2. Mai
de | drei Komma fünf Prozent, minus vier | 3,5 %, -4
de | zwei Millionen Euro, der Zwanzigjährige | 2.000.000 €, der 20-Jährige
de | um 09:30, eins Komma null fünf | um 9.30, 1,05
de | 2 Millionen | 2.000.000
de | um 10:30 für 3,50 € oder drei fünfzig | um 10.30 für 3,5 € oder 3,50
ru | три целых пять десятых | 3,5
pl | trzy przecinek pięć | 3,5
ko | 오 퍼센트 | 5%
vi | năm phần trăm | 5%
fr | quatre-vingt-dix-neuf, septante et un, le premier | 99, 71, le 1er
fr | vingt pour cent et dix dollars | 20 % et 10 $
es | veintiún años y doscientas casas | 21 años y 200 casas
pt | dezasseis ou duas | 16 ou 2
it | ventitré anni | 23 anni
nl | tweeëntwintig | 22
ca | vint-i-un | 21
da | enogtyve | 21
sv | tjugoett | 21
no | tjuefem | 25
fi | kaksikymmentäviisi | 25
ru | около двадцати пяти процентов, тысяча двести | около 25%, 1200
ru | двадцатого мая | 20-го мая
uk | двадцять п'ять | 25
pl | dwadzieścia dwie minuty | 22 minuty
cs | dvacet pět | 25
sk | dvadsať päť | 25
hr | dvadeset i pet | 25
bg | двадесет и пет | 25
hu | huszonöt | 25
ro | douăzeci și cinci | 25
el | είκοσι πέντε | 25
tr | yüzde yirmi beş, saat onda | %25, saat 10'da
id | dua puluh lima | 25
ms | seratus dua puluh | 120
vi | hai ngàn, hai mươi lăm | 2000, 25
th | ยี่สิบห้าบาท | 25 บาท
hi | पच्चीस हज़ार | 25,000
ta | இருபது | 20
ar | عشرين دقيقة وثلاثمائة | 20 دقيقة و300
fa | بیست و پنج | ۲۵
he | עשרים וחמש | 25
ko | 이십오 분, 세 시, 이천 이십사년 | 25분, 3시, 2024년
ja | 二十五分と三万円 | 25分と30,000円
zh | 二〇二四年两个人，百分之二十，三点五 | 2024年2个人，20%，3.5
zh | 一百零五和两万 | 105和2万
"""
CONVENTIONS = """
en | {NOISE} we ((went)) home | we went home
en | [laughter] <unk> we %HESITATION went ++BREATH++ home (()) (%UH) | we went home
en | WELL <COMMA> YES <PERIOD> | Well, yes.
en | {D well} [laughter-tell] them_1 &=coughs !SIL | well tell them
en | the U. S. A. and I B M | the USA and IBM
en | the u_s_a and an L._C._D. | the U.S.A. and an LCD
en | a C E O at N. A. T. O. | a CEO at NATO
de | {lachen} wir ((gingen)) [Geräusch] zur A R D | wir gingen zur ARD
zh | 【音乐】我们（笑）用 i Phone | 我们用iPhone
"""
COMPOUNDS = """
en | to day the ice cream is here | today the icecream is here
de | Donau Dampf Schiff, E-Mail | Donaudampfschiff, Email
de | drei mal | dreimal
ko | 할 수 있다 | 할수있다
"""
DIFFERENT = """
es | año | ano
es | ANO | año
es | Él | El
de | schön | schon
de | ein | eine
de | 1,5 | 15
de | 1,250 | 1.250
de | -5 | 5
de | 20 % | 20
de | 20 € | 20 $
de | zwanzig | 21
de | eins | 100
en | 1,5 | 15
zh | 1.5 | 15
fr | où | Ou
fr | à | a
fr | sûr | sur
el | πότε | ποτέ
el | ή | η
ru | мой | мои
ru | два | две
uk | її | іі
ar | على | علي
tr | sık | sik
tr | kâr | kar
vi | má | mà
hi | कल | काल
ja | か | が
da | være | vare
pl | łaska | laska
"""


@pytest.mark.parametrize(
    ("language", "first", "second"), [row for rows in (LETTERS, NUMBERS, CONVENTIONS, COMPOUNDS) for row in table(rows)]
)
def test_two_ways_to_write_the_same_are_no_error(language, first, second):
    assert count_errors(first, second, language).errors == count_errors(second, first, language).errors == 0


@pytest.mark.parametrize(("language", "first", "second"), table(DIFFERENT))
def test_another_meaning_is_an_error(language, first, second):
    assert count_errors(first, second, language) == count_errors(second, first, language) == Errors(1, 1)


@pytest.mark.parametrize(
    ("language", "reference", "heard", "expected"),
    [
        ("zh", "我用 iPhone 开 meeting", "我用iPad开meeting", Errors(1, 5)),
        ("ja", "Googleで検索", "Goggleで検索", Errors(1, 4)),
        ("en", "we ate 饺子 today", "we ate 包子 today", Errors(1, 5)),
        ("zh", "第二", "2", Errors(1, 2)),
        ("zh", "二二四", "2024", Errors(3, 3)),
        ("ja", "三五", "3.5", Errors(2, 2)),
        ("pl", "3,5", "trzy przecinek zero", Errors(3, 1)),
        ("pt", "e quatro", "4", Errors(1, 2)),
        ("de", "eins null", "110", Errors(2, 2)),
        ("de", "1,05", "eins Komma fünf", Errors(3, 1)),
        ("hu", "kétezer", "20000", Errors(1, 1)),
        ("de", "1 5", "15", Errors(2, 2)),
        ("tr", "20 1", "21", Errors(2, 2)),
        ("en", "a nice day", "an ice day", Errors(2, 3)),
        ("en", "the ice cream van left", "a icecream left", Errors(2, 5)),
        ("en", "C++ and C++", "c and c", Errors(0, 3)),
        ("ur", "20 % 1.5", "20%", Errors(1, 2)),  # CLDR cannot spell its numbers
        (None, "Zwanzig 1,000", "20 1000", Errors(1, 2)),
    ],
)
def test_counts(language, reference, heard, expected):
    assert count_errors(reference, heard, language) == expected


def test_the_normalized_text_has_spaces_where_its_scripts_do():
    assert normalize("我們 用iPhone，Pro！", "zh") == "我们用 iphone pro"
