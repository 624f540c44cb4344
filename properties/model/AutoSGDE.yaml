# The one configuration, for every dataset. Each setting trades time against accuracy.
n_components: 512        # most components in the fine spectrum; a smaller graph takes fewer
shortlist_size: 200      # items that the network orders for each user
n_training_lists: 30000  # most shortlists with hidden edges that the network learns from
