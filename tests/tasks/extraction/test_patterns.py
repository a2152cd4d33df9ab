import ipaddress
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amxsmall.tasks.extraction.patterns.matching import BUILT_IN, built_in_spans, settled

# Each is found whole, alone and in every one of SETTINGS.
FOUND = {
    "email": [
        "billing@example.co.uk", "first.last+tag@mail.example-shop.com", "o'brien_99@example.ie",
        "JOSÉ@MÜNCHEN.EXAMPLE", "иван@пример.рф", "ann%40example.com", "ann [at] example [dot] org",
        "ann＠example．com", "4111111111111111@example.com",
    ],
    "card": [
        "4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005",
        "30569309025904", "4222222222222", "4111\xa01111\xa01111\xa01111",
        "６０１１１１１１１１１１１１１７", "4111.1111.1111.1111", "6205 5000 0000 0000 004",
    ],
    "iban": [
        "GB82WEST12345698765432", "GB82 WEST 1234 5698 7654 32", "gb82 west 1234 5698 7654 32",
        "DE89 3704 0044 0532 0130 00", "FR14 2004 1010 0505 0001 3M02 606", "NO9386011117947",
        "BE68-5390-0754-7034", "MT84 MALT 0110 0001 2345 MTLC AST0 01S", "nl 91 abna 0417 1643 00",
        "DE89  3704  0044  0532  0130  00", "DE89.3704.0044.0532.0130.00",
    ],
    "ip_address": [
        "192.0.2.1", "203.0.113.255", "2001:db8::8a2e:370:7334", "2001:0DB8:0000:0000:0000:FF00:0042:8329",
        "::ffff:192.0.2.128", "fe80::1", "::1",
    ],
    "ssn": ["078-05-1120", "078 05 1120", "078–05–1120", "912-70-1234"],
    "phone": [
        "555-0123", "(202) 555-0147", "202.555.0147", "1-800-555-0199", "2025550147",
        "+1 202 555 0147 ext. 12", "202-555-0147x123", "+44 (0)20 7946 0958", "020 7946 0958", "07700900123",
        "+442079460958", "01 99 00 12 34", "01.99.00.12.34", "030/23125 123", "+91 98765 43210",
        "(11) 91234-5678", "13800138000", "+7 (495) 123-45-67", "٠٧٧٠٠٩٠٠١٢٣", "020 7946 0958 020 7946 0959",
        "+44  20  7946  0958", "%2B442079460958",
    ],
    "address": [
        "221B Baker Street", "12 elm street", "1600 Pennsylvania Avenue NW, Washington, DC 20500",
        "350 5th Ave, Suite 3300\nNew York, NY 10118-0110", "Flat 4, 10 Downing Street, London SW1A 2AA",
        "742 Evergreen Terrace, Apt. 2B", "P.O. Box 1234, Austin, TX 78701", "Hauptstraße 5, 10115 Berlin",
        "12 rue de la Paix, 75002 Paris", "Calle de Alcalá, 42", "Via Roma 10", "Kerkstraat 14a",
        "12 MAIN ST",
    ],
}  # fmt: skip
SETTINGS = ["{}", "It is {}.", "({})", '"{}", he said', "x:\n{}\nthanks", "<b>{}</b>", "a,{},b"]
HARMLESS = [
    "on 2024-03-15 at 10:30:45", "12/31/1999 and 31.12.1999", "from 1990-1995, and 1066–1087",
    "pi is 3.14159265", "$1,234,567.89 or 1 250 000 € or 12.345.678", "1 2 3 4 5 6 7 8", "2019 2020 2021",
    "ISBN 978-0-306-40615-7", "at 1700000000000", "order 12345678", "4111 1111 1111 1112",
    "GB82WEST12345698765433", "999.1.1.1", "react@18.2.0", "version 1.2.3.4", "std::vector and x[1::2]",
    "00:1A:2B:3C:4D:5E", "5 miles down the road", "@ann said so", "550e8400-e29b-41d4-a716-446655440000",
    "pages 1421-1424", "in 1964 at St. John's", "AUTOCAD 11", "SKU-555-0123",
    '"GET /contact HTTP/1.1" 200 2326', "Chrome/120.0.0.0", "ISBN 0306406152", "/dp/0306406152",
    "1.3.6.1.4.1.311",
]  # fmt: skip


def found(text, labels=BUILT_IN):
    return [(label, text[start:end]) for start, end, label in sorted(built_in_spans(text, labels))]


@pytest.mark.parametrize("label", FOUND)
def test_each_kind_is_found_whole(label):
    for written in FOUND[label]:
        for setting in SETTINGS:
            assert found(setting.format(written)) == [(label, written)]


def test_other_numbers_are_left():
    assert [(text, found(text)) for text in HARMLESS if found(text)] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4111 1111 1111 1111 12/29", [("card", "4111 1111 1111 1111")]),
        (
            "No 7 4111111111111111 5555555555554444",
            [("card", "4111111111111111"), ("card", "5555555555554444")],
        ),
        ("BE68 5390 0754 7034 from Ann", [("iban", "BE68 5390 0754 7034")]),
        ("my SSN is 078051120", [("ssn", "078051120")]),
        ("call 94699966", [("phone", "94699966")]),
        ("2024-03-15 202-555-0147 202-555-0148", [("phone", "202-555-0147"), ("phone", "202-555-0148")]),
        ("[2001:db8::1]:80, 192.0.2.1:8080", [("ip_address", "2001:db8::1"), ("ip_address", "192.0.2.1")]),
        ("请发到ann@example.com或打13800138000。", [("email", "ann@example.com"), ("phone", "13800138000")]),
        ("/signup?user=ann@example.com&next=1", [("email", "ann@example.com")]),
    ],
)
def test_neighbours_neither_hide_a_match_nor_join_it(text, expected):
    assert found(text) == expected


@pytest.mark.parametrize(
    "setting",
    ["to={}&n=1", "42,{},17", "Doe-{}", "{} 9am to 5pm", r'"a\n{}\tb"', r"\u003c{}\u003e", "q=my%20{}"],
)
def test_numbers_are_found_in_logs_and_tables(setting):
    for label, written in [
        *(("phone", number) for number in ("202-555-0147", "020 7946 0958", "07700900123")),
        *((label, FOUND[label][0]) for label in ("card", "iban", "ip_address", "ssn")),
    ]:
        (span,) = found(setting.format(written))
        assert span[0] == label and span[1].startswith(written)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("202 555 0147 202 555 0148", ["202 555 0147", "202 555 0148"]),
        ("202-555-0147/202-555-0148,202-555-0149", ["202-555-0147", "202-555-0148", "202-555-0149"]),
        ("mobile_no=612345678 and then msisdn=447700900123", ["612345678", "447700900123"]),
        ("IBANDE89370400440532013000", ["DE89370400440532013000"]),
        ("192.0.2.1.52144 > 192.0.2.2.443: DHCP release 192.0.2.3", ["192.0.2.1", "192.0.2.2", "192.0.2.3"]),
        (r"CORP\tom@example.com", ["tom@example.com"]),
    ],
)
def test_each_of_a_crowded_line_is_found(text, expected):
    assert [written for _, written in found(text)] == expected


def test_a_kind_that_is_not_wanted_does_not_pass_for_another():
    assert found("078-05-1120 or 202-555-0147", ["phone"]) == [("phone", "202-555-0147")]


@given(st.from_regex(r"[3-6][0-9]{14}", fullmatch=True))
def test_just_one_check_digit_makes_a_card(body):
    total = sum(int(d) if at % 2 else sum(map(int, str(2 * int(d)))) for at, d in enumerate(reversed(body)))
    assert [last for last in range(10) if found(f"{body}{last}", ["card"])] == [-total % 10]


@given(st.from_regex(r"[A-Z]{4}[0-9]{10,24}", fullmatch=True), st.integers(2, 98))
def test_only_the_right_check_digits_make_an_iban(account, other):
    right = 98 - int(re.sub("[A-Z]", lambda c: str(ord(c[0]) - 55), f"{account}NL00")) % 97
    for check in right, other:
        assert bool(found(f"NL{check:02}{account}", ["iban"])) == (check == right)


@given(st.ip_addresses(v=4) | st.integers(2**125, 2**126).map(ipaddress.IPv6Address))
def test_any_ip_address_is_found(address):
    for written in str(address), address.exploded:
        assert found(f"from {written}.") == [("ip_address", written)]


PIECES = st.sampled_from([*(x for kind in FOUND.values() for x in kind), *HARMLESS, *" -.\n0"]) | st.text(
    max_size=3
)


@given(st.lists(PIECES, max_size=12).map("".join))
def test_spans_lie_within_the_text_and_apart(text):
    spans = sorted(built_in_spans(text, BUILT_IN))
    edges = [0, *(edge for span in spans for edge in span[:2]), len(text)]
    assert edges == sorted(edges) and all(start < end for start, end, _ in spans)


spans = st.lists(st.tuples(st.integers(0, 19), st.integers(1, 8))).map(
    lambda pairs: [(start, min(start + length, 20), "x") for start, length in pairs]
)


@given(st.text("ab .", min_size=20, max_size=20), spans, spans)
def test_settling_uncovers_no_letter_and_keeps_the_longest_match(text, matched, predicted):
    def letters(spans):
        return {at for start, end, _ in spans for at in range(start, end) if text[at].isalpha()}

    result = settled(text, matched, dict.fromkeys(predicted, 0.5))
    assert letters(result) == letters(matched + predicted)
    assert not letters(x for x in result if result[x] == 1) & letters(x for x in result if result[x] < 1)
    assert not matched or max(matched, key=lambda span: span[1] - span[0]) in result
