from graphcf.data.inspect import describe_file


def test_roles_types_and_times(write_file, dataset_settings):
    lines = [
        "visitorid,itemid,qty,event,date,note",
        "1,a,1,view,2024-01-30,x",
        "1,a,2,purchase,2024-01-31,x",
        "2,b,1,return,2024-02-01,x",
    ]
    report = " ".join(describe_file(write_file("\n".join(lines)), dataset_settings()).split())
    for expected in (
        "quantity 'qty' '1', '2', '1'",
        "event 'event' 'view'",
        "unused 'note'",
        "rows 3 with negative feedback 1 repeating a pair 1 interactions 1",
        "first time 2024-01-30 last time 2024-02-01",
        "'return' (negative) 1",
    ):
        assert expected in report
