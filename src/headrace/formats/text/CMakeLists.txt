headrace_library(text_formats
  SOURCES csv.cc csv_columns.cc csv_layout.cc csv_rows.cc encoding.cc json.cc json_lines.cc
          line_reader.cc text_lines.cc
  DEPENDS headrace_io headrace_proto headrace_tensor headrace_utf8 absl::flat_hash_map
          simdjson::simdjson
  TESTS text_formats_test.cc)
