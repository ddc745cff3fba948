//! Prints the demo, within the width of a terminal.

use nodekeeper_sim::CertInfo;
use nodekeeper_tests::quick::{Daemon, Node};

const WIDTH: usize = 100;

pub fn heading(text: &str) {
    println!("\n== {text}");
}

/// The demo's own words.
pub fn say(text: &str) {
    println!();
    print_wrapped(text, "", "");
}

/// What a program gave, below a `title` that says which.
pub fn quote(title: &str, text: &str) {
    say(title);
    for line in text.lines() {
        print_wrapped(line, "    ", "        ");
    }
}

pub fn cat(node: &Node, path: &str) {
    quote(&format!("$ cat {path}"), &node.read(path));
}

/// For a command that fits its output to the terminal itself.
pub fn run(node: &Node, words: &str) {
    print!("\n$ nodekeeper {words}\n{}", node.run(words).exits(0).stdout);
}

pub fn health(agent: &Daemon) {
    let answer = agent.get("/healthz");
    quote(&format!("GET /healthz: {}", answer.code), &answer.body);
}

pub fn validity(certificate: &CertInfo) -> String {
    format!("{}, valid until {}", certificate.common_name, certificate.validity.not_after.date())
}

fn print_wrapped(line: &str, first_indent: &str, further_indent: &str) {
    let mut row = first_indent.to_owned();
    for word in line.split_inclusive(' ') {
        if row.len() + word.trim_end().len() > WIDTH {
            println!("{}", row.trim_end());
            row = further_indent.to_owned();
        }
        row += word;
    }
    println!("{}", row.trim_end());
}
