//! `PROXY BACKUP` and `PROXY RESTORE`, which `ringway backup` and `ringway restore` speak.

use super::error::AdminError;
use crate::backend::Placement;
use crate::command::subcommands::Subcommand;
use crate::migrate::{Chunk, Resizer};
use crate::resp::{Request, Value};

/// A file's checksum is far shorter.
const MAX_CHECKSUM: usize = 128;

pub async fn backup(
    resizer: &Resizer,
    placement: &Placement,
    subcommand: &'static Subcommand,
    request: Request<'_>,
) -> Result<Value, AdminError> {
    Ok(match (request.len(), number(request, 3)) {
        (3, _) if request.is(2, "START") => {
            // A node that answers may still be down because it holds the wrong data.
            if let Some((node, cause)) = placement.upstreams.iter().find_map(|it| Some((it.name().clone(), it.down()?)))
            {
                return Err(AdminError::NodeDown { node, cause });
            }
            resizer.back_up().await?.into()
        }
        (4, Some(id)) if request.is(2, "READ") => match resizer.read_backup(id).await? {
            Some(Chunk::Records(records)) => records.into(),
            Some(Chunk::Restart) => Value::status("RESTART"),
            None => Value::Null,
        },
        _ => return Err(AdminError::Syntax(subcommand)),
    })
}

pub async fn restore(
    resizer: &Resizer,
    subcommand: &'static Subcommand,
    request: Request<'_>,
) -> Result<Value, AdminError> {
    let checksum = request.get(3).filter(|checksum| checksum.len() <= MAX_CHECKSUM);
    Ok(match (request.len(), checksum, number(request, 4)) {
        (4, Some(checksum), _) if request.is(2, "CHECK") => Value::array(resizer.check_restore(checksum).await?.0),
        (5, Some(checksum), Some(fence)) if request.is(2, "BEGIN") => {
            resizer.begin_restore(checksum, fence).await.map(|()| Value::OK)?
        }
        (3, ..) if request.is(2, "END") => resizer.end_restore().await.map(|()| Value::OK)?,
        _ => return Err(AdminError::Syntax(subcommand)),
    })
}

fn number(request: Request, index: usize) -> Option<u64> {
    request.int(index)?.try_into().ok()
}
