//! Text, JSON and pictures of results. Nothing here computes a figure.

#![forbid(unsafe_code)]

pub mod calltree;
pub mod chart;
pub mod check;
pub mod diff;
pub mod export;
pub mod filter;
pub mod html;
pub mod pages;
pub mod report;
mod scan;
pub mod scene;
mod stack;
pub mod warning;
