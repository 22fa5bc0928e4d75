"""The modes of a posterior with latent nodes: finding, labelling and weighing them."""
