from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from scenes import read_rows

from napari_hcft import HcftError
from napari_hcft.cohort.cell_formats import shown_text
from napari_hcft.cohort.split_files import read_splits
from napari_hcft.cohort.table import read_table
from napari_hcft.files import write_csv

HEADER = ("slide_id", "label", "patient_id")
EXPECTED = [("007", "None", "p 1"), ("1E5", "NA", "p2"), ("12.10", "tumor, high", "p3")]


def workbook(**sheets):
    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


@pytest.fixture
def read(tmp_path):
    def read(content, *arguments, **options):
        path = tmp_path / ("labels.xlsx" if isinstance(content, Workbook) else "labels.csv")
        if isinstance(content, Workbook):
            content.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, *arguments, **options)

    return read


def values(table):
    return [(row.slide, row.label, row.patient) for row in table.rows]


@pytest.mark.parametrize(
    "content",
    [
        'slide_id,label,case_id\n007,None,p 1\n1E5,NA,p2\n12.10,"tumor, high",p3\n',
        "\ufeffSlide ID;Label;Patient\r\n007;None;p 1\r\n;;\r\n1E5; NA ;p2\r\n\r\n12.10;tumor, high;p3",
        "Slide No.|Final diagnosis|Case|Patient No.\n007|None|a|p 1\n1E5|NA|b|p2\n12.10|tumor, high|c|p3",
        "Our cohort, 2026\n\n\tPATIENT_ID\tslide\tdiagnosis\n"
        "0\tp 1\t007\tNone\n1\tp2\t1E5\tNA\n2\tp3\t12.10\ttumor, high\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(content, read):
    assert values(read(content)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no header"),
        (b"Our slides\na;b\n1;2", "seem to be: a, b.*--label-column"),
        (b"slide_id,label\n", "no slides"),
        (b"slide_id,label,Label\na,b,c", "two columns"),
        ("slide_id,label\na,bénin".encode("cp1252"), "UTF-8"),
        ('slide_id,label,note\na,x,"5 mm\nb,y,', "line 2 has a quotation mark"),
        ("slide_id,label,patient\na,tumor, high,p1", "line 2 has 4 cells"),
        ("slide,label,fold0,fold1\na,x,train,test\nb,y,test,train", "'fold0', 'fold1'.*--split-column"),
    ],
)
def test_an_unreadable_table_says_why(content, cause, read):
    with pytest.raises(HcftError, match=rf"labels\.csv.*{cause}"):
        read(content)


def test_a_workbook_reads_from_the_sheet_that_has_the_table(read):
    book = workbook(notes=[["Notes"]], cohort=[["Cohort"], [], ["Scan", "Grade", "patient"], *EXPECTED])
    table = read(book, {"slide": "scan", "label": "Grade"})
    assert values(table) == EXPECTED
    assert table.columns == {"slide": "Scan", "label": "Grade"}


def test_a_hidden_sheet_is_named_and_never_read(read):
    book = workbook(old=[HEADER, ("007", "wrong", "p")], final=[HEADER, *EXPECTED])
    book["old"].sheet_state, book.active = "hidden", 1
    table = read(book)
    assert values(table) == EXPECTED
    assert table.notes == ["The labels are from the sheet 'final'. Not read: 'old' (hidden)."]
    book["final"]["A1"] = book["final"]["B1"] = "other"
    with pytest.raises(HcftError, match="only on the hidden sheet 'old'"):
        read(book)


def test_labels_on_two_sheets_are_refused_unless_one_repeats_the_other(read):
    with pytest.raises(HcftError, match=r"several sheets \('train', 'test'\)"):
        read(workbook(train=[HEADER, *EXPECTED[:2]], test=[HEADER, EXPECTED[2]]))
    assert values(read(workbook(all=[HEADER, *EXPECTED], tumours=[HEADER, EXPECTED[2]]))) == EXPECTED


@pytest.mark.parametrize("stated", ["A1:A1", "A1:XFD1048576"])
def test_the_size_that_a_sheet_states_is_not_trusted(stated, read, monkeypatch):
    book = workbook(labels=[HEADER, *EXPECTED])
    book.active["A1048576"].number_format = book.active["XFD1"].number_format = "0.0"
    monkeypatch.setattr(book.active, "calculate_dimension", lambda: stated)
    assert values(read(book)) == EXPECTED


def test_a_merged_cell_holds_for_all_its_rows(read):
    book = workbook(labels=[["Cohort"], HEADER, [], ("a", "x", "p1"), ("b",), ("c", "y", "p2"), ("d", "z")])
    for cells in ("A1:C1", "A2:A3", "B2:B3", "B4:B5", "C4:C5", "C6:C7"):
        book.active.merge_cells(cells)
    assert values(read(book)) == [("a", "x", "p1"), ("b", "x", "p1"), ("c", "y", "p2"), ("d", "z", "p2")]


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (7, "000", "007"),
        (1234, "000", "1234"),
        (7.0, "General", "7"),
        (12.1, "0.00", "12.10"),
        (12.125, "0.00", "12.125"),
        (7, '"S-"0000', "S-0007"),
        (210045, r"00\-00000;[Red]0", "02-10045"),
        (1234, "#,##0", "1234"),
        (datetime(2021, 3, 1), "yyyy-mm-dd", "2021-03-01"),
        (datetime(2021, 3, 1), "yyyy-mm-dd h:mm:ss", "2021-03-01"),
        (datetime(2021, 3, 1), "mm-dd-yy", "2021-03-01"),
        (datetime(2021, 3, 1), r"[$-409]d\-mmm;@", "1-Mar"),
        (datetime(2021, 3, 1), "DD.MM.YYYY", "01.03.2021"),
    ],
)
def test_a_cell_reads_as_excel_shows_it(value, number_format, shown):
    assert shown_text(value, number_format) == shown


@given(st.integers(0, 10**12), st.integers(1, 14))
def test_padding_with_zeros_loses_no_digit(number, width):
    assert shown_text(number, "0" * width) == str(number).zfill(width)


def test_ids_are_as_shown_and_labels_and_pixel_sizes_as_stored(read):
    book = workbook(labels=[(*HEADER, "mpp"), (7, 1, date(2021, 3, 1), 0.2527)])
    for cell, number_format in (("A2", "000"), ("B2", "0.00"), ("D2", "0.00")):
        book.active[cell].number_format = number_format
    (row,) = read(book)
    assert (row.slide, row.label, row.patient, row.mpp) == ("007", "1", "2021-03-01", "0.2527")


def test_splits_are_found_under_any_heading(read):
    table = read("slide,label,Cohort\na,x,Training set\nb,y,TEST\nc,y,#N/A")
    assert [row.split for row in table] == ["Training set", "TEST", ""]
    assert (table.columns, table.notes) == (
        {"split": "Cohort"},
        ["The splits are taken from the column 'Cohort'."],
    )


def test_other_columns_are_kept_and_named(read):
    table = read(",slide,grade,label,site,site\n0,a,high,old,Leeds,x", {"label": "grade"})
    assert table.rows[0].others == (("label (column 4)", "old"), ("site", "Leeds"), ("site (column 6)", "x"))
    assert "results by: label (column 4), site" in table.notes[0]


def test_remembered_headings_come_before_the_usual_ones(read):
    remembered = {"patient": "Person", "label": "Grade"}
    assert values(read("slide,label,case,person\na,x,c1,p1", remembered=remembered)) == [("a", "x", "p1")]


def test_formulas_are_written_as_text_and_read_back_unchanged(tmp_path):
    names = ["=1+1", "@SUM(A1)", "-2", "'=quoted", "'plain"]
    write_csv(tmp_path / "a.csv", ["slide_id", "label"], [[name, "x"] for name in names])
    assert all(row["slide_id"].startswith("'") for row in read_rows(tmp_path / "a.csv"))
    assert [row.slide for row in read_table(tmp_path / "a.csv")] == names


@pytest.mark.parametrize(
    "content",
    [
        ",train,val,test\n0,a,c,d\n1,b,,",
        "Fold 1\nTraining;Validation;Test\na;c;d\nb;NA;NA",
        ",train,val,test\na,True,False,False\nb,TRUE,FALSE,FALSE\nc,False,True,False\nd,False,False,True",
    ],
)
def test_a_split_file_reads_alike_in_each_layout(content, tmp_path):
    (tmp_path / "splits.csv").write_text(content)
    assert read_splits(tmp_path / "splits.csv") == {"a": "train", "b": "train", "c": "val", "d": "test"}
