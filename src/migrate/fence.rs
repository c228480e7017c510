//! Keeping the fences of locks rising when the locks change nodes.

use super::connection::Connection;
use super::error::Error;
use crate::own_keys;

/// A script, because clients may take locks at any moment. Fences are below 2^53, so Lua compares them exactly.
const RAISE: &[u8] = b"if (tonumber(redis.call('GET', KEYS[1])) or 0) < tonumber(ARGV[1]) then \
    redis.call('SET', KEYS[1], ARGV[1]) end";

/// The last that the node gave out.
pub async fn read(connection: &mut Connection) -> Result<Option<u64>, Error> {
    connection.select(0).await?;
    Ok(connection.call("GET", &[own_keys::FENCE.as_bytes()]).await?.frame().int().map(i64::unsigned_abs))
}

/// Makes sure that the node gives out only higher ones.
pub async fn raise(connection: &mut Connection, fence: u64) -> Result<(), Error> {
    connection.select(0).await?;
    connection.call("EVAL", &[RAISE, b"1", own_keys::FENCE.as_bytes(), fence.to_string().as_bytes()]).await.map(drop)
}
