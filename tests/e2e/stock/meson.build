test_stock = executable('test-stock', 'test_stock.c', dependencies: harness)
test('stock', test_stock, kwargs: e2e_test + without_soak)
test('stock_soak', test_stock, kwargs: soak_test + only_soak)
