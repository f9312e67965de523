use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::project::{Project, text};
use crate::routes::{Refusal, invalid};
use crate::validate::{Checked, defaults, require};

impl Project {
    pub(crate) fn complete_address(&mut self, address: &mut Value) -> Checked {
        defaults(
            address,
            json!({"addressType": "EXTERNAL", "networkTier": "PREMIUM"}),
        );
        let is_internal = address["addressType"] == "INTERNAL";
        if is_internal {
            defaults(address, json!({"purpose": "GCE_ENDPOINT"}));
        }
        let is_ipv6 = address["ipVersion"] == "IPV6" || text(&address["address"]).contains(':');
        require(
            address["networkTier"] == "PREMIUM" || !(is_internal || is_ipv6),
            "This address must be PREMIUM",
        )?;
        require(
            !is_ipv6 || is_internal || address["ipv6EndpointType"] == "NETLB",
            "ipv6EndpointType must be NETLB",
        )?;
        if address.get("address").is_some() {
            return self.promote(address, is_ipv6);
        }
        let range = if is_internal || is_ipv6 {
            let subnet = self.resolve(&mut address["subnetwork"], "subnetworks")?;
            require(
                !is_ipv6 || subnet["ipv6AccessType"] == address["addressType"],
                "The subnetwork has no such IPv6 range",
            )?;
            text(&subnet["ipCidrRange"]).parse::<IpNet>().ok()
        } else {
            require(
                address.get("subnetwork").is_none(),
                "An external IPv4 address takes no subnetwork",
            )?;
            None
        };
        // No address is given twice, so a lost one shows.
        let number = self.next();
        address["address"] = json!(match (is_ipv6, range.map(|range| range.addr())) {
            (true, _) => IpAddr::from(Ipv6Addr::from_bits(
                if is_internal {
                    0xfd20_0000
                } else {
                    0x2001_0db8
                } << 96
                    | u128::from(number) << 32
            )),
            (false, Some(IpAddr::V4(first))) =>
                Ipv4Addr::from_bits(first.to_bits() + number).into(),
            (false, _) => Ipv4Addr::from_bits(0xc612_0000 + number).into(),
        });
        if is_ipv6 {
            address["prefixLength"] = json!(96);
        }
        Ok(())
    }

    /// Only an IP that a forwarding rule holds, and that is not reserved yet, can be asked for.
    fn promote(&self, address: &mut Value, is_ipv6: bool) -> Checked {
        let ip = text(&address["address"]).to_owned();
        if self
            .all("addresses")
            .iter()
            .any(|other| other["address"] == ip)
        {
            return Err(Refusal(
                409,
                "ipInUseByAnotherResource",
                format!("IP '{ip}' is already reserved"),
            ));
        }
        let rules = self.all("forwardingRules");
        let rule = rules
            .iter()
            .find(|rule| text(&rule["IPAddress"]).split('/').next() == Some(&ip));
        let rule =
            rule.ok_or_else(|| invalid("Specified IP address is not allocated to the project"))?;
        require(
            rule["loadBalancingScheme"] == address["addressType"]
                && rule["networkTier"] == address["networkTier"],
            "The IP is of another kind",
        )?;
        require(
            address["purpose"] != "SHARED_LOADBALANCER_VIP",
            "An IP in use cannot become shared",
        )?;
        require(
            !is_ipv6 || (address["prefixLength"] == 96 && address.get("ipVersion").is_none()),
            "Give prefixLength, not ipVersion",
        )?;
        if address["addressType"] == "INTERNAL" {
            return self
                .resolve(&mut address["subnetwork"], "subnetworks")
                .map(drop);
        }
        require(
            address.get("subnetwork").is_none(),
            "A promoted external address takes no subnetwork",
        )
    }
}
