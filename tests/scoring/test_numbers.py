import random
from collections import Counter

import pytest

from whisperq.scoring.numbers import count_numbers, recalled

# language, the numbers, and the ways to write them
COUNTED = [
    ("en", "50€", ["€50", "50 €", "50€", "50 euros", "fifty euros", "EUR 50", "a 50-euro note", "€50.00"]),
    ("en", "50$", ["50$", "$50", "$50 dollars", "fifty US dollars"]),
    ("en", "-50€", ["-50€", "-€50", "€-50", "minus fifty euros"]),
    ("en", "-50", ["−50", "-50", "minus fifty", "negative 50", "it was (-50)"]),
    ("en", "50", ["50", "It is 50.", "５０", "٥٠", "५०", "well--50", "well - 50", "so...50", "+50", "the fifties"]),
    ("en", "0042", ["0042", "zero zero four two", "oh oh four two", "double oh four two"]),
    ("en", "42", ["42", "forty-two", "oh, forty two", "OH FORTY TWO"]),
    ("en", "1.5", ["1.5", "one point five", "one and a half", "1 and a half", "١٫٥"]),
    ("en", "0.5", [".5", "0.5", "zero point five"]),
    ("en", "1250", ["1,250", "1250", "1\u202f250", "１，２５０", "one thousand two hundred and fifty", "twelve fifty"]),
    ("en", "125000", ["1,25,000", "125,000", "a hundred and twenty five thousand", "125 thousand"]),
    ("en", "21", ["TWENTY ONE", "twenty-one", "21", "21st", "twenty first"]),
    ("en", "5%", ["five percent", "5%", "5 %", "5 per cent", "5.0%"]),
    ("en", "1865", ["EIGHTEEN SIXTY FIVE", "1865"]),
    ("en", "1905", ["nineteen oh five", "nineteen hundred and five"]),
    ("en", "3.5$", ["$3.50", "three dollars and fifty cents", "3 dollars 50 cents"]),
    ("en", "1.05$", ["$1.05", "one dollar and five cents"]),
    ("en", "0.5$", ["$0.50", "fifty cents", "50¢"]),
    ("en", "2500000$", ["$2.5 million", "$2,500,000", "two and a half million dollars"]),
    ("en", "1", ["1st", "first", "1"]),
    ("en", "3 4 5 8 9 12 13 29 40", ["third fourth fifth eighth ninth twelfth thirteenth twenty ninth fortieth"]),
    ("en", "-1 1%", ["minus one or one percent"]),
    ("en", "1030", ["10:30", "ten thirty"]),
    ("en", "10", ["10:00", "ten o'clock", "TEN O CLOCK", "ten seconds", "a ten second wait"]),
    ("en", "30", ["a thirty second wait", "a 30-second wait"]),
    ("en", "19", ["COVID-19", "covid nineteen"]),
    ("en", "10 20", ["10-20", "10–20", "10, 20", "10,20", "ten, twenty", "ten to twenty", "Ten. Twenty."]),
    ("en", "10% 20%", ["10%-20%"]),
    ("en", "10$ 20$", ["$10-$20", "$10 $20", "10$-20$"]),
    ("en", "555 0142", ["555-0142"]),
    ("en", "200 300", ["between two hundred and three hundred"]),
    ("en", "3.10 192.168.0.1", ["3.10 at 192.168.0.1."]),
    ("en", "10 2", ["10²"]),
    ("en", "", ["", "no one", "one second", "Oh, oh oh", "at first", "hundreds of ones", "the point and a half"]),
    ("de", "1.5", ["1,5", "1.5"]),
    ("de", "1250", ["1.250", "1250", "1 250", "1'250"]),
    ("de", "-1250.5€", ["-1.250,50 €", "minus 1250,5 Euro", "−1250 Euro und 50 Cent"]),
    ("de", "1 2 3", ["1,2,3", "1, 2, 3"]),
    ("de", "3 12.03.2024", ["am 3. Mai, am 12.03.2024"]),
    ("de", "", ["fünfzig", "fifty"]),
    ("fr", "5%", ["5\u00a0%", "5 pour cent"]),
    ("tr", "5%", ["%5"]),
    ("ar", "5%", ["\u200f٥٪"]),
    ("zh", "-5 100 200", ["温度是-5度，100，200"]),
    ("ja", "500¥", ["５００円です", "￥500"]),
    (None, "1250.5", ["1,250.5"]),
]


@pytest.mark.parametrize(("language", "numbers", "texts"), COUNTED)
def test_what_is_counted(language, numbers, texts):
    assert {text: count_numbers(text, language) for text in texts} == {t: Counter(numbers.split()) for t in texts}


@pytest.mark.parametrize(
    ("reference", "heard", "language", "expected"),
    [
        ("-50€", "50$", "en", (0, 1)),
        ("-50", "50", "en", (0, 1)),
        ("50€", "50$", "en", (0, 1)),
        ("0042", "42", "en", (0, 1)),
        ("1.5", "15", "en", (0, 1)),
        ("1,5", "15", "de", (0, 1)),
        ("5%", "5", "en", (0, 1)),
        ("7 and 7 and 8", "eight and seven and 9", "en", (2, 3)),
        ("press 1", "press one", "en", (1, 1)),
        ("the 2nd", "the second", "en", (1, 1)),
        ("press one", "press 1", "en", (0, 0)),
        ("no one pressed 1", "no one pressed 2", "en", (0, 1)),
        ("no one pressed 1", "no one pressed one", "en", (1, 1)),
        ("no one pressed 1", "nobody pressed 1", "en", (1, 1)),
        ("5", "", "en", (0, 1)),
    ],
)
def test_recall(reference, heard, language, expected):
    assert recalled(reference, heard, language) == expected


def test_odd_text_and_runaways_do_not_raise():
    words = "one zero oh twenty twelve hundred million point and double second sixties minus cents $ % - . , 0 1.5 ½"
    generator = random.Random(0)
    texts = [" ".join(generator.choices(words.split(), k=12)) for _ in range(200)]
    for text in [*texts, "9" * 5000 + " million", "nine " * 500 + "hundred", "1," * 500, "oh " * 500]:
        for language in ("en", "de"):
            found, count = recalled(text, text, language)
            assert found == count
