"""One small event log, and helpers that save it and compare events with it."""

import io

import pandas as pd

NAMES = ["user_id", "item_id", "rating", "timestamp"]
ROWS = [
    ("u1", "007", 4.5, 1705140000),
    ("u1", "7", 3.0, 1706781600),
    ("u2", "7.0", 2.5, 1677924000),
    ("u2", "NA", 1.0, 1711360800),
    ("u3", "12345678901234567890", 5.0, 1704448800),
    ("u3", "caféñ", 0.5, 1704535200),
]
PAIRS = [row[:2] for row in ROWS]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]


def format_text(separator=",", names=NAMES, rows=ROWS):
    return "".join(separator.join(map(str, row)) + "\n" for row in [names, *rows] if row)


def build_workbook(sheets, **options):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        for name, frame in sheets.items():
            has_header = isinstance(frame.columns[0], str)
            frame.to_excel(writer, sheet_name=name, header=has_header, **{"index": False} | options)
    return buffer.getvalue()


def list_pairs(events):
    indices = zip(events.users, events.items, strict=True)
    return [(events.user_ids[user], events.item_ids[item]) for user, item in indices]


def list_rows(events):
    columns = zip(list_pairs(events), events.values, events.timestamps, strict=True)
    return [(*pair, value, timestamp) for pair, value, timestamp in columns]
