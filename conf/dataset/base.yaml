# The defaults of every data set. docs/data.md has the details.
name: ???
seed: 0 # of the split, so that every model and model seed sees the same one

path: null # the event log: delimited text, adjacency lists, JSON, Parquet or a workbook
valid_path: null # a fixed validation set, instead of valid_share
test_path: null # a fixed test set, instead of test_share
events_store: null # the SQLite file of `graphcf serve`: its events are added, its erased users removed
items_path: null # a table of titles, genres and other item features
item_vectors_path: null # a .npz file of `ids` and `vectors`, as further item features
feature_columns: null # such as [title,genres,price]; null: every column of items_path; []: none
text_encoder: null # a sentence encoder beside TF-IDF: a Hugging Face name or a directory

# How to read. null: inferred from the file. A column is a name or a position from 1; an
# optional one can be false, for none.
format: auto # or table, or adjacency (a line is `user item item ...`)
separator: null
encoding: null # null: Unicode. Excel's CSV on Western Windows is cp1252
quoting: null # double, backslash or none: how quotation marks are escaped
header: null # true or false
sheet: null # of a workbook; null: every sheet with a user and an item column
user_column: null
item_column: null
rating_column: null # ratings, quantities or labels
time_column: null
event_column: null # event types, such as view, cart and purchase
time_format: null # such as '%d/%m/%Y', where day and month could be swapped; or number
items_id_column: null # this and the next two are in items_path
title_column: null
genres_column: null

min_rating: null # keep the rows rated at least this; null keeps every row
k_core: 0 # keep the users and items that have at least this many interactions
k_core_unit: pairs # or events: a repeated (user, item) pair counts each time, as in RecBole
min_item_events: 0 # before k_core, keep the items that have at least this many events

target_event: null # the event type to predict, such as purchase; null: every type

split: auto # auto, global_time, leave_last, random, time or order: see docs/evaluation.md
valid_start: null # for global_time: ISO dates; null: from valid_share and test_share
test_start: null
test_end: null # exclusive; later events are dropped
test_days: null # the test window's length, instead of test_start or test_end
valid_share: 0.1 # of each user's interactions; with both at 0, everything is trained on
test_share: 0.1

synthetic: null # generated data only: users, items, interactions
source: null # catalogue sets only: where the files come from
