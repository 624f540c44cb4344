# On top of RSGDE.yaml.
user_cl_weight: 0.1  # weight of the user-user term
item_cl_weight: 0.1  # weight of the item-item term
n_hops: 1            # one hop is user-item-user
