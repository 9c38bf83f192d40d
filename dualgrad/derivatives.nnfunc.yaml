# Embeddings

bag_sum: # A sparse matrix times the table. Its transpose swaps the rows with the bags.
  multilinear: table, scale
  table: bag_sum(grad, scale, bags, rows, table.shape[0])
  scale: sum(take_along(grad, bags[:, None], 0) * take_along(table, rows[:, None], 0), (1,), False)
