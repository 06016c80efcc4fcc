"""XLand-MiniGrid (Nikulin et al. 2023), through the xminigrid package."""
