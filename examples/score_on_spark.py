"""Score a Parquet log of any size on Spark. A prediction needs only its own student's rows.

    spark-submit score_on_spark.py MODEL LOG OUT

Every worker needs goodfast installed, and must be able to read the folder MODEL.
"""

import sys

from pyspark.sql import SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.types import DoubleType, StructField, StructType

import goodfast

ROWS_IN_A_GROUP = 500_000
model, source, out = sys.argv[1:]


def score(rows):
    # Spark shuffles rows, and answers with equal times keep the order that they have in the log.
    rows = rows.sort_values(["_file", "_row"]).drop(columns=["_file", "_row"])
    return rows.assign(probability=goodfast.KnowledgeTracer.load(model).predict_proba(rows))


# Spark hands pandas the local times of its session's zone. In most zones, those run back an hour each autumn.
spark = SparkSession.builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()
log = spark.read.parquet(source)
# Each group holds many whole students, since one call for each student would be slow.
groups = max(log.count() // ROWS_IN_A_GROUP, log.rdd.getNumPartitions(), 2)
(
    log.withColumns({"_file": sql.col("_metadata.file_path"), "_row": sql.col("_metadata.row_index")})
    .groupBy(sql.pmod(sql.hash("user_id"), sql.lit(groups)))
    .applyInPandas(score, StructType([*log.schema, StructField("probability", DoubleType())]))
    .write.parquet(out)
)
