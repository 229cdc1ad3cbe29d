# Every run writes CSV logs. The other options add to them.
