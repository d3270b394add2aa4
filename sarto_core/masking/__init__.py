"""Secure aggregation: the protocol of Bonawitz et al. (2017), on the graph of Bell et al. (2020).

For each sum, client i makes a new key sᵢ and a new seed bᵢ, and gives its neighbours Shamir shares of
both. It then sends

    yᵢ = xᵢ + PRG(bᵢ) + Σⱼ ± PRG(agree(sᵢ, sⱼ)),

where the two ends of a pair take opposite signs. To open the sum, the neighbours give the server their
shares of bᵢ if yᵢ arrived, and of sᵢ if it did not, but never both. This package has what both sides
use. The client's steps are in `client_app/gate/keyring.py`, and the server's in
`strategies/runtime/secure_sums.py`.
"""
