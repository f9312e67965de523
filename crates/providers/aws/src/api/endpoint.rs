//! Where signed requests go, by the same rules as in AWS's own SDKs.

use aws_config::SdkConfig;
use aws_types::service_config::ServiceConfigKey;
use reqwest::Url;
use trimtab_core::SetupError;
use trimtab_core::text::quoted;

const GOV_CLOUD: &str = "us-gov-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    Ec2,
    Acm,
    Iam,
}

impl Service {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ec2 => "ec2",
            Self::Acm => "acm",
            Self::Iam => "iam",
        }
    }
}

/// A group of regions with domains of its own.
struct Partition {
    region_prefix: &'static str,
    domain: &'static str,
    dual_stack_domain: &'static str,
    /// IAM has one endpoint for the whole partition, and is signed for this region.
    iam_region: &'static str,
}

const fn partition(
    region_prefix: &'static str,
    domain: &'static str,
    dual_stack_domain: &'static str,
    iam_region: &'static str,
) -> Partition {
    Partition {
        region_prefix,
        domain,
        dual_stack_domain,
        iam_region,
    }
}

const STANDARD: Partition = partition("", "amazonaws.com", "api.aws", "us-east-1");
const OTHER_PARTITIONS: &[Partition] = &[
    partition(GOV_CLOUD, "amazonaws.com", "api.aws", "us-gov-west-1"),
    partition(
        "cn-",
        "amazonaws.com.cn",
        "api.amazonwebservices.com.cn",
        "cn-north-1",
    ),
    partition(
        "eusc-",
        "amazonaws.eu",
        "api.amazonwebservices.eu",
        "eusc-de-east-1",
    ),
    partition("us-iso-", "c2s.ic.gov", "api.aws.ic.gov", "us-iso-east-1"),
    partition(
        "us-isob-",
        "sc2s.sgov.gov",
        "api.aws.scloud",
        "us-isob-east-1",
    ),
    partition(
        "eu-isoe-",
        "cloud.adc-e.uk",
        "api.cloud-aws.adc-e.uk",
        "eu-isoe-west-1",
    ),
    partition(
        "us-isof-",
        "csp.hci.ic.gov",
        "api.aws.hci.ic.gov",
        "us-isof-south-1",
    ),
];

/// A region, and the kind of endpoint that the SDK's settings ask for.
#[derive(Clone, Copy)]
struct Location<'a> {
    region: &'a str,
    is_fips: bool,
    is_dual_stack: bool,
}

impl Location<'_> {
    fn partition(self) -> &'static Partition {
        let mut others = OTHER_PARTITIONS.iter();
        let found = others.find(|partition| self.region.starts_with(partition.region_prefix));
        found.unwrap_or(&STANDARD)
    }

    fn host(self, service: Service) -> String {
        let partition = self.partition();
        let domain = if self.is_dual_stack {
            partition.dual_stack_domain
        } else {
            partition.domain
        };
        // GovCloud's ordinary endpoints meet FIPS, and have no twins for it.
        let is_gov_cloud = partition.region_prefix == GOV_CLOUD;
        let needs_twin = self.is_fips && (self.is_dual_stack || !is_gov_cloud);
        let name = service.name();
        let fips = if needs_twin { "-fips" } else { "" };
        if service != Service::Iam {
            return format!("{name}{fips}.{}.{domain}", self.region);
        }
        match partition.region_prefix {
            GOV_CLOUD => format!("iam.us-gov.{domain}"),
            "" if self.is_dual_stack => format!("iam{fips}.global.{domain}"),
            "" => format!("iam{fips}.{domain}"),
            "cn-" | "eusc-" if self.is_fips => format!("iam-fips.{domain}"),
            "cn-" | "eusc-" if self.is_dual_stack => format!("iam.global.{domain}"),
            _ if self.is_dual_stack => format!("iam{fips}.{domain}"),
            _ => format!("iam{fips}.{}.{domain}", partition.iam_region),
        }
    }
}

pub(super) struct Endpoint {
    pub(super) service: Service,
    /// The region to sign for.
    pub(super) region: String,
    pub(super) url: Url,
}

impl Endpoint {
    /// The service's own endpoint if one is set, else the one for all services, else the region's.
    pub(super) fn new(config: &SdkConfig, service: Service) -> Result<Self, SetupError> {
        let location = Location {
            region: region(config)?,
            is_fips: config.use_fips() == Some(true),
            is_dual_stack: config.use_dual_stack() == Some(true),
        };
        let url = configured_url(config, service)
            .unwrap_or_else(|| format!("https://{}", location.host(service)));
        let url = match Url::parse(&url) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            _ => {
                return Err(SetupError(format!(
                    "AWS_ENDPOINT_URL: {} is not allowed: use a URL that starts with https://",
                    quoted(&url)
                )));
            }
        };
        let region = match service {
            Service::Iam => location.partition().iam_region,
            Service::Ec2 | Service::Acm => location.region,
        };
        Ok(Self {
            service,
            region: region.to_owned(),
            url,
        })
    }
}

/// A region becomes part of a host's name, so it may hold nothing else.
pub(crate) fn parse_region(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | '-');
    if text.is_empty() || !text.chars().all(is_allowed) {
        return Err("use a region such as eu-west-1");
    }
    Ok(text.to_owned())
}

fn region(config: &SdkConfig) -> Result<&str, SetupError> {
    let region = config.region().map_or("", AsRef::as_ref);
    if parse_region(region).is_err() {
        return Err(SetupError(format!(
            "AWS_REGION: {} is not a region: use one such as eu-west-1",
            quoted(region)
        )));
    }
    Ok(region)
}

fn configured_url(config: &SdkConfig, service: Service) -> Option<String> {
    let key = ServiceConfigKey::builder()
        .service_id(service.name())
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url")
        .build()
        .ok()?;
    let own = config.service_config().and_then(|all| all.load_config(key));
    own.or_else(|| config.endpoint_url().map(str::to_owned))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hosts are those that botocore's endpoint rules give.
    #[test]
    fn hosts_are_those_of_botocore() {
        let table = "
            eu-west-1      plain ec2.eu-west-1.amazonaws.com iam.amazonaws.com
            eu-west-1      fips  ec2-fips.eu-west-1.amazonaws.com iam-fips.amazonaws.com
            eu-west-1      dual  ec2.eu-west-1.api.aws iam.global.api.aws
            us-gov-east-1  fips  ec2.us-gov-east-1.amazonaws.com iam.us-gov.amazonaws.com
            us-gov-east-1  both  ec2-fips.us-gov-east-1.api.aws iam.us-gov.api.aws
            cn-northwest-1 plain ec2.cn-northwest-1.amazonaws.com.cn iam.cn-north-1.amazonaws.com.cn
            cn-northwest-1 dual  ec2.cn-northwest-1.api.amazonwebservices.com.cn
                                 iam.global.api.amazonwebservices.com.cn
            eusc-de-east-1 plain ec2.eusc-de-east-1.amazonaws.eu iam.eusc-de-east-1.amazonaws.eu
            us-iso-west-1  plain ec2.us-iso-west-1.c2s.ic.gov iam.us-iso-east-1.c2s.ic.gov
        ";
        let words: Vec<_> = table.split_whitespace().collect();
        for row in words.chunks(4) {
            let location = Location {
                region: row[0],
                is_fips: matches!(row[1], "fips" | "both"),
                is_dual_stack: matches!(row[1], "dual" | "both"),
            };
            assert_eq!(location.host(Service::Ec2), row[2]);
            assert_eq!(location.host(Service::Iam), row[3]);
        }
    }
}
