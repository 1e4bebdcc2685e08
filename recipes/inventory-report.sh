#!/usr/bin/env bash
# Write a report to hand over, and the same figures for a spreadsheet.
source "$(dirname "$0")/sample.sh"

cursorkit report report.html
cursorkit inventory --format csv

grep -o '<title>[^<]*' report.html
