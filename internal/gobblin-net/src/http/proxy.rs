//! The proxy that `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` name for an endpoint.

use std::net::IpAddr;

use gobblin_core::settings::is_loopback;
use gobblin_core::support::environment::Environment;
use http::Uri;

use super::url;

/// The proxy for `endpoint`, if there is one. An error names the variable that cannot be used.
pub fn proxy_for(endpoint: &Uri, environment: &Environment) -> Result<Option<Uri>, String> {
    // A proxy's loopback is not this machine's.
    if is_loopback(url::host(endpoint)) {
        return Ok(None);
    }
    // Under CGI, any client can set `HTTP_PROXY` by sending the header `Proxy`.
    if environment.get("REQUEST_METHOD").is_some() {
        return Ok(None);
    }
    let own = if url::is_https(endpoint) { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let Some((name, text)) = variable(environment, own).or_else(|| variable(environment, "ALL_PROXY")) else {
        return Ok(None);
    };
    if let Some((_, exceptions)) = variable(environment, "NO_PROXY")
        && exceptions.split(',').any(|exception| covers(exception.trim(), url::host(endpoint)))
    {
        return Ok(None);
    }
    let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    match url::parse(&text) {
        Some(proxy) => Ok(Some(proxy)),
        None => Err(format!(
            "{name} is not an http:// or https:// URL, and no other kind of proxy is supported; change it, or list the host in NO_PROXY"
        )),
    }
}

/// The values of the variables that may hold a proxy's password.
pub fn urls(environment: &Environment) -> impl Iterator<Item = &str> {
    let names = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
    names.into_iter().filter_map(|name| environment.get(name))
}

/// The name and value of a variable that may be written in either case. Lower case wins, as in curl.
fn variable<'a>(environment: &'a Environment, name: &str) -> Option<(String, &'a str)> {
    [name.to_ascii_lowercase(), name.to_owned()].into_iter().find_map(|name| {
        let value = environment.get(&name)?;
        Some((name, value))
    })
}

/// Whether an entry of `NO_PROXY` covers `host`. It is `*`, an address, a network, or a domain with all below it.
fn covers(exception: &str, host: &str) -> bool {
    if exception == "*" {
        return true;
    }
    if let Ok(address) = host.parse() {
        return is_in_network(address, exception.trim_matches(['[', ']']));
    }
    let domain = exception.trim_start_matches("*.").trim_start_matches('.').to_ascii_lowercase();
    let host = host.to_ascii_lowercase();
    !domain.is_empty() && (host == domain || host.ends_with(&format!(".{domain}")))
}

fn is_in_network(address: IpAddr, network: &str) -> bool {
    let Some((base, prefix)) = network.split_once('/') else { return network.parse() == Ok(address) };
    let shared_bits = match (address, base.parse()) {
        (IpAddr::V4(address), Ok(IpAddr::V4(base))) => (address.to_bits() ^ base.to_bits()).leading_zeros(),
        (IpAddr::V6(address), Ok(IpAddr::V6(base))) => (address.to_bits() ^ base.to_bits()).leading_zeros(),
        _ => return false,
    };
    prefix.parse().is_ok_and(|prefix: u32| shared_bits >= prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(endpoint: &str, variables: &[(&str, &str)]) -> Option<String> {
        let proxy = proxy_for(&endpoint.parse().unwrap(), &variables.iter().copied().collect()).unwrap();
        proxy.map(|proxy| url::host(&proxy).to_owned())
    }

    #[test]
    fn each_scheme_has_its_own_variable() {
        let variables = [("http_proxy", "plain:3128"), ("HTTPS_PROXY", "http://secure"), ("ALL_PROXY", "any")];
        assert_eq!(chosen("http://otel", &variables).unwrap(), "plain");
        assert_eq!(chosen("https://otel", &variables).unwrap(), "secure");
        assert_eq!(chosen("http://otel", &variables[1..]).unwrap(), "any");
        assert_eq!(chosen("https://otel", &variables[..1]), None);
    }

    #[test]
    fn lower_case_wins() {
        let variables = [("HTTP_PROXY", "upper"), ("http_proxy", "lower"), ("NO_PROXY", "otel"), ("no_proxy", "other")];
        assert_eq!(chosen("http://otel", &variables).unwrap(), "lower");
        assert_eq!(chosen("http://other", &variables), None);
    }

    #[test]
    fn loopback_takes_no_proxy() {
        for host in ["localhost:4318", "LOCALHOST", "127.0.0.1", "127.1.2.3", "[::1]:4318"] {
            assert_eq!(chosen(&format!("https://{host}"), &[("ALL_PROXY", "socks5://proxy")]), None, "{host}");
        }
    }

    #[test]
    fn exceptions_are_domains_addresses_and_networks() {
        let variables = [("ALL_PROXY", "proxy"), ("no_proxy", "Example.com, .internal,10.0.0.0/8,fd00::1,192.0.2.1,")];
        for direct in ["example.com", "otel.example.com:4318", "otel.internal", "10.9.8.7", "[fd00::1]:1", "192.0.2.1"]
        {
            assert_eq!(chosen(&format!("http://{direct}"), &variables), None, "{direct}");
        }
        for proxied in ["notexample.com", "11.0.0.1", "[::2]", "192.0.2.10"] {
            assert!(chosen(&format!("http://{proxied}"), &variables).is_some(), "{proxied}");
        }
    }
}
