# Embeddings

bag_sum: # A sparse matrix times the table. Its transpose swaps the rows with the bags.
  multilinear: table, scale
  table: bag_sum(grad, scale, bags, rows, table.shape[0])
  scale: sum(take_along(grad, bags[:, None], 0) * take_along(table, rows[:, None], 0), (1,), False)

# Alignments

alignment_paths: # The gradient flows back along the moves, divided as the probability arrived.
  emitted: alignment_flow(arrival_shares(result, skips), grad, True)[..., 1:, :]
alignment_flow:
  linear: values
  values: alignment_flow(shares, grad, not backward)
  shares: flow_by_move(result, alignment_flow(shares, grad, not backward), backward)
